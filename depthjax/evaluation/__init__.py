"""Evaluation of a run: predictions for labeled clips, metrics and the HTML report."""
