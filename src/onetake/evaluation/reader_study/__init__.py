"""The reader study: can people tell generated clips from real ones?"""
