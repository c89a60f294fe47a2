"""From a video file to timed feature rows."""
