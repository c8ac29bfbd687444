"""A run's folder: its lock, its record, and settling its settings."""
