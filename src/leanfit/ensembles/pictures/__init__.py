"""Convolutional networks on a table of pixels: their settings, training, blend, ledger and teaching."""
