"""Registered repositories, their mirrors, and the model's read-only tools."""
