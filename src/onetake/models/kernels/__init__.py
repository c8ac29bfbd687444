"""Faster routes for particular processors. Each gives the same result as the plain torch call."""
