"""Live cameras: one driver per SDK, and the buffering and timing that all of them share."""
