"""Finance: reports, exports, prices, adjustments, closing a month, and reconciling."""
