"""Routes, a module per resource."""
