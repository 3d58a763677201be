"""The worker process. Start it with `planyard worker`."""

import gc
import sys

from planyard.errors import PlanyardError

if __name__ == "__main__":
    # Imports leave no garbage, and the collector would walk them again and again, both now and later.
    gc.disable()
    from workers.worker import main

    gc.freeze()
    gc.enable()
    try:
        main()
    except PlanyardError as error:
        sys.exit(str(error))
