"""Flax modules. `converters` loads published checkpoints into them."""
