"""Finds, decodes and validates depth recordings."""
