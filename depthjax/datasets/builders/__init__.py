"""One TFDS builder for each data set."""
