"""DBOS: a queued workflow for each run and a step for each turn. Tuned, it reads streams with Planyard's code.

python -m benchmarks.peers.with_dbos textbook|tuned SLOTS
"""

import gc
import os
import sys
import threading

import anthropic
from dbos import DBOS

from benchmarks.peers.conversation import SETUP, answer, ask_as_the_sdk_shows, peer_request
from planyard.provider.send import Provider
from planyard.provider.stream import Stream
from planyard.settings import load_settings

style, slots = sys.argv[1:]
client, provider = anthropic.Anthropic(), Provider(load_settings())


@DBOS.step()
def take_turn(messages):
    if style == "tuned":
        return answer(provider.send(Stream(peer_request(messages), SETUP.betas)).message["content"])
    return answer(ask_as_the_sdk_shows(client, messages))


@DBOS.workflow(name="plan")
def plan(request):
    messages = [{"role": "user", "content": request}]
    while messages[-1]["role"] == "user":
        messages += take_turn(messages)
    return messages[-1]["content"][-1]["input"]


DBOS(config={"name": "peer", "system_database_url": os.environ["PEER_DATABASE_URL"]})
DBOS.launch()
DBOS.register_queue("runs", worker_concurrency=int(slots))
if style == "tuned":
    gc.freeze()
print("ready", flush=True)
threading.Event().wait()
