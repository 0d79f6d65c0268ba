"""A run on disk: its record, its lock, its checkpoints and its log."""
