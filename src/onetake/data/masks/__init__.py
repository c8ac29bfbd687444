"""Pair clips with their masks, and check that they fit."""
