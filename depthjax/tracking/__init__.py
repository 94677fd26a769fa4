"""Associates detections over time, and selects the performers of a clip."""
