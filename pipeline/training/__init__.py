"""A training run: its dialogues, its loop and its folder."""
