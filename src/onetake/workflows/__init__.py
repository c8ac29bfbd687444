"""The verbs. Each reads as its stages in order."""
