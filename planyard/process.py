"""Starting the API or a worker."""

import gc
import sys
from importlib import import_module

from planyard.errors import PlanyardError


def run_main(module: str) -> None:
    # Imports leave no garbage, and the collector would walk them again and again, both now and later.
    gc.disable()
    main = import_module(module).main
    gc.freeze()
    gc.enable()
    try:
        main()
    except PlanyardError as error:
        sys.exit(str(error))
