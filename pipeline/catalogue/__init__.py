"""The workspace's catalogue of videos: keeping it up to date, and finding a dialogue's video in it."""
