"""The metrics that `evaluate` reports."""
