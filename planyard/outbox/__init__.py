"""Calls to outside services that must happen: claiming, retrying, listing and replaying them."""
