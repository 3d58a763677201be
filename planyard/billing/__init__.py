"""Prices, the ledger and budgets."""
