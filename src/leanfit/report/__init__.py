"""Plain data to plots and HTML."""
