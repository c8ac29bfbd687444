"""Conditions that only models of format versions 1 and 2 have. No new model gets one."""
