"""Packages that the default install leaves out."""

import shlex
from importlib.util import find_spec

from pipeline.data.errors import UserError

REQUIREMENTS = {
    "fastapi": "fastapi>=0.115",
    "uvicorn": "uvicorn>=0.30",
    "ray": "ray>=2.61,<3",
    "pytorchvideo": "pytorchvideo>=0.1.5",
}


def require_extra(module: str | None, purpose: str) -> None:
    if module and not find_spec(module):
        raise UserError(
            f"{purpose} needs one more package. Run `pip install {shlex.quote(REQUIREMENTS.get(module, module))}`."
        )
