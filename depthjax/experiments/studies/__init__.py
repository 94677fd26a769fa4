"""Experiments beyond the papers: few-shot learning, unknown actions, transfer and splits."""
