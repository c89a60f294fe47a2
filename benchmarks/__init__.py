"""One script a figure. Run each as `python -m benchmarks.NAME` from the repository's root."""

import os

from pipeline import console
from pipeline.device import TORCH_ENVIRONMENT

os.environ.update(TORCH_ENVIRONMENT)  # as in every command
console.show_progress()
