"""Routes, a module per resource."""

from api.routes import access, batches, evaluations, events, finance, operations, outbox, plans, repos, runs, trackers

# `trackers` has a route under a batch, which must be tried before the batch's own actions.
_MODULES = (runs, plans, events, trackers, batches, evaluations, repos, access, finance, outbox, operations)
ROUTERS = [module.router for module in _MODULES]
