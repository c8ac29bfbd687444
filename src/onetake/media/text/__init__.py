"""Burned-in text: find it, blank it, or crop the clip to its scan."""
