"""Are the labels followed, and can a network learn them from generated clips?"""
