"""Planyard's logic, by subject."""
