"""A strict, local stand-in for the Claude API, which the real SDK talks to.

It is the independent witness for the agent and the ledger, so it imports neither and has its own tables.
"""

from planyard.simulator.script import Fault, Reply
from planyard.simulator.server import API_KEY, Simulator

__all__ = ["API_KEY", "Fault", "Reply", "Simulator"]
