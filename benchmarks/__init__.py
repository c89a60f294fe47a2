"""One script a figure. Run each as `python -m benchmarks.NAME` from the repository's root."""

import pipeline  # noqa: F401  (its settings for threads must precede torch, as in every command)
