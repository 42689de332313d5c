"""Tensors and JSON to a folder."""
