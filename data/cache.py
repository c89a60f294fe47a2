"""This user's cache, for what no workspace owns and what can always be had again."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors.numpy import save_file

from pipeline.data.errors import UserError
from pipeline.data.files import key_of, replacing
from pipeline.data.tensor_files import TensorHeader


def cache_folder() -> Path:
    return user_cache_path("video-dialogue-pipeline")


def cached_arrays(name: str, inputs: object, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """`inputs` is a JSON value that holds all that decides the arrays."""
    path = cache_folder() / f"{name}-{key_of(inputs)}.safetensors"
    with suppress(OSError, UserError):
        return TensorHeader.read_checked(path)[1]
    arrays = make()
    with suppress(OSError), replacing(path) as partial:  # a read-only cache costs only time
        save_file(arrays, partial, TensorHeader().as_metadata(arrays.values()))
    return arrays
