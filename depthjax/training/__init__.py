"""Training: config resolution, data preparation, the training loop, calibration and teaching."""
