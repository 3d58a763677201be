"""A run's life: submit, claim, prepare, send, settle, sweep."""
