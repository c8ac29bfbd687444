"""Does a generated clip copy a real one?"""
