"""Chat about long videos, sounds, speech and text on screen. `python -m benchmarks.timeline --help` says more."""
