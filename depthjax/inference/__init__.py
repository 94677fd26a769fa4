"""Loads a run or an export, and predicts with it."""
