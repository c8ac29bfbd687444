"""The stages of training, a file each. `workflows/train.py` lists them in order."""
