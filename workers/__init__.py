"""The Celery worker and its periodic duties."""
