"""The command line."""

import atexit
import gc
import os

from pipeline.cli import commands  # noqa: F401  (which registers them)
from pipeline.cli.registration import app
from pipeline.device import TORCH_ENVIRONMENT


def main() -> None:
    for name, value in (TORCH_ENVIRONMENT | {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}).items():
        os.environ.setdefault(name, value)
    # Importing torch makes millions of objects that last. Searching them for garbage costs a second then, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="pipeline")
