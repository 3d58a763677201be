"""The conversation as pure functions: no database, queue or network."""
