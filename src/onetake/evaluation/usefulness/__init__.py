"""The usefulness study: does a predictor learn from synthetic clips what it needs for real patients?"""
