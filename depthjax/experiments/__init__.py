"""Training followed by evaluation, for one run or for a table of results."""
