"""The networks for tables and for pictures."""
