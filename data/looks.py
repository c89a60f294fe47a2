"""The frame tokens of the starter's last few looks at each video, so that a later chat need not encode them again."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from pipeline.data.files import DamagedFileError, write_bytes
from pipeline.data.tensor_files import TensorHeader

KEPT_LOOKS = 4  # of one video; each takes 0.6 MB with the default model


class _Header(TensorHeader):
    order: list[str] = []  # the tensors' names, the newest last


@dataclass(frozen=True)
class Looks:
    """A cache: a file that is damaged, or cannot be written, costs only time."""

    folder: Path

    def get(self, content: str, seconds: tuple[float, ...]) -> np.ndarray | None:
        return self._read(content).get(str(seconds))

    def add(self, content: str, seconds: tuple[float, ...], tokens: np.ndarray) -> None:
        looks = dict([*self._read(content).items(), (str(seconds), np.ascontiguousarray(tokens))][-KEPT_LOOKS:])
        metadata = _Header(order=list(looks)).as_metadata(looks.values())
        with suppress(OSError):
            write_bytes(self.folder / f"{content}.safetensors", save(looks, metadata))

    def _read(self, content: str) -> dict[str, np.ndarray]:
        with suppress(OSError, DamagedFileError):
            header, looks = _Header.read_checked(self.folder / f"{content}.safetensors")
            return {name: looks[name] for name in header.order}
        return {}
