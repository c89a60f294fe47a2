"""Safetensors files with a checksum, so that changed values show as damage and not as wrong results."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open

from data.files import DamagedFileError, Document


def checksum(arrays: Iterable[np.ndarray]) -> int:
    """The sum of the tensors' CRC-32s, which their order does not change."""
    return sum(zlib.crc32(np.ascontiguousarray(array).data) for array in arrays)


class TensorHeader(Document):
    checksum: int | None = None

    @classmethod
    def read_header(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                return cls.parse((file.metadata() or {}).get("header", ""), path)
        except SafetensorError as error:
            raise DamagedFileError(path, error) from error

    @classmethod
    def read_checked(cls, path: Path) -> Self:
        """The header, after reading every tensor."""
        header = cls.read_header(path)
        with safe_open(path, "numpy") as file:
            header._require_values(map(file.get_tensor, file.keys()), path)
        return header

    @classmethod
    def load_checked(cls, path: Path) -> dict[str, np.ndarray]:
        """Every tensor, for a file that is small enough to hold at once."""
        try:
            with safe_open(path, "numpy") as file:
                header = cls.parse((file.metadata() or {}).get("header", ""), path)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no dict)
        except SafetensorError as error:
            raise DamagedFileError(path, error) from error
        header._require_values(tensors.values(), path)
        return tensors

    def _require_values(self, arrays: Iterable[np.ndarray], path: Path) -> None:
        if self.checksum not in (None, checksum(arrays)):
            raise DamagedFileError(path, "its values are not those that were written")

    def as_metadata(self, arrays: Iterable[np.ndarray]) -> dict[str, str]:
        return {"header": self.model_copy(update={"checksum": checksum(arrays)}).model_dump_json()}
