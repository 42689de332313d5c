"""`LeanImageClassifier`: pictures are read into a table of pixels or features, and go the way of any table."""
