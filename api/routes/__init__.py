"""Routes, a module per resource."""

from api.routes import access, batches, evaluations, events, finance, operations, plans, repos, runs

ROUTERS = [module.router for module in (runs, plans, events, batches, evaluations, repos, access, finance, operations)]
