"""Folders and arrays to pictures of one size.

`finding` lists them, `decoding` opens each, `framing` gives them one size, `store` keeps them, and `copies` finds
those that occur twice.
"""
