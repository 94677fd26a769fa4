"""Trains the body model, using only rendered depth."""
