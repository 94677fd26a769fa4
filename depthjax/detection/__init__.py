"""The body model and its weights: from one frame to detections."""
