"""The command line."""

import os

from pipeline.cli import commands  # noqa: F401  (which registers them)
from pipeline.cli.registration import app
from pipeline.device import TORCH_ENVIRONMENT


def main() -> None:
    for name, value in (TORCH_ENVIRONMENT | {"HF_HUB_VERBOSITY": "error", "TRANSFORMERS_VERBOSITY": "error"}).items():
        os.environ.setdefault(name, value)
    app(prog_name="pipeline")
