"""Finding the files that a request is about, without a model."""
