"""What is on disk: dialogues, the feature store and the demo's clips."""
