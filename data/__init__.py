"""What is on disk: tracks, the catalogue, dialogues, answers and pretrained models."""
