"""Filesystem access, parallel execution, progress bars and optional dependencies."""
