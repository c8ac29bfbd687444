"""Turn a folder of videos into a generator that makes new ones in one network pass."""
