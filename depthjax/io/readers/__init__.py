"""One reader for each recording format."""
