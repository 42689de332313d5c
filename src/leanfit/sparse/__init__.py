"""Layers that skip zeros, `speed_up` and `shrink`."""
