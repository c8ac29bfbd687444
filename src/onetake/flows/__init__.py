"""Objectives and samplers over any callable network. t = 1 is noise."""
