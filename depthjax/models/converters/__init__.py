"""Converts published PyTorch checkpoints to the variables of the Flax models."""
