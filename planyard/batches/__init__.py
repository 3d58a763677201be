"""Runs submitted together, under one budget."""
