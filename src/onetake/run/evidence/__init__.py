"""What a run hands to evaluation, to the copy screen and to a model card."""
