"""Planyard's speed, beside the same work done with textbook Celery, DBOS and FastAPI."""
