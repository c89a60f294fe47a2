"""A thousand everyday things to see, written by a language model, with their SigLIP2 text vectors.

They name what a frame shows, and are what a question's match with a frame is judged against. The vectors take a
minute to compute, so they are kept here. After editing things.txt, run `scripts/precompute everyday`.

So are the sentence vectors of YAMNet's 521 classes, against which a question's match with a sound is judged.
"""

from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

VECTORS_FILE = Path(__file__).with_name("vectors.safetensors")
SOUND_VECTORS_FILE = Path(__file__).with_name("sound_vectors.safetensors")


@cache
def things() -> list[str]:
    return Path(__file__).with_name("things.txt").read_text(encoding="utf-8").splitlines()


@cache
def vectors() -> np.ndarray:
    """[things, 768]"""
    return load_file(VECTORS_FILE)["vectors"].astype(np.float32)


@cache
def sound_vectors() -> np.ndarray:
    """[521, 384]"""
    return load_file(SOUND_VECTORS_FILE)["vectors"].astype(np.float32)
