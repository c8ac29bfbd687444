"""A run: `setup/` opens it, `folder/` is what it stores, and `evidence/` what it gives to evaluation."""
