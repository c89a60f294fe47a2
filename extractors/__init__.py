"""A video file to tracks. `base.py` says what an extractor is, and `registry.py` lists them."""
