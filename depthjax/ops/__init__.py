"""Jitted array operations, and the NumPy functions that call them with fixed shapes."""
