"""Transcripts: voice activity detection, then Whisper."""
