"""The stored format of runs and exports: metadata, checkpoints and migrations."""
