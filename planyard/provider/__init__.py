"""The Claude API: clients, streams and failures."""
