"""Safetensors files with a checksum, so that changed values show as damage and not as wrong results."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open

from pipeline.data.files import DamagedFileError, Document


def checksum(arrays: Iterable[np.ndarray]) -> int:
    """The sum of the tensors' CRC-32s, which their order does not change."""
    return sum(zlib.crc32(np.ascontiguousarray(array).data) for array in arrays)


class TensorHeader(Document):
    checksum: int | None = None

    @classmethod
    def read_header(cls, path: Path) -> Self:
        with cls._opened(path) as (header, _):
            return header

    @classmethod
    def read_checked(cls, path: Path) -> tuple[Self, dict[str, np.ndarray]]:
        """The header, and every tensor."""
        with cls._opened(path) as (header, file):
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no dict)
        if header.checksum not in (None, checksum(tensors.values())):
            raise DamagedFileError(path, "its values are not those that were written", cls.damage_advice)
        return header, tensors

    @classmethod
    @contextmanager
    def _opened(cls, path: Path) -> Iterator[tuple[Self, Any]]:
        try:
            with safe_open(path, "numpy") as file:
                yield cls.parse((file.metadata() or {}).get("header", ""), path), file
        except SafetensorError as error:
            raise DamagedFileError(path, error, cls.damage_advice) from error

    def as_metadata(self, arrays: Iterable[np.ndarray]) -> dict[str, str]:
        return {"header": self.model_copy(update={"checksum": checksum(arrays)}).model_dump_json()}
