"""Reading a video file: probing, frames, sound and windows."""
