"""The methods, and the run that applies them to a model."""
