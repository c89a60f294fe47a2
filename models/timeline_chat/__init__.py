"""Answering from a timeline. Each question decides what is looked at, listened to or read."""
