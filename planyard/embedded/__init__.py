"""A home's private servers and processes."""
