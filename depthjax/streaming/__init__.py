"""Detects actions in untrimmed video, one frame at a time."""
