"""Files to tables, and columns to numbers."""
