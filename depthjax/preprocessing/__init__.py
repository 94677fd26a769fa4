"""Preprocessing of depth clips, in NumPy only."""
