"""Running a row extractor's network on a device: precision, batches that fit in memory, and CPU threads."""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors import SafetensorError

from pipeline.data.errors import UserError
from pipeline.data.packed_weights import ENCODING, is_bfloat16_cpu, pack_linear_layers

if TYPE_CHECKING:
    from pipeline.extractors.base import RowExtractor

_HALF_TRIAL_EVERY = 16  # batches, from the first
_HALF_ERROR = 5e-3  # in a trial; half of what rows may differ by
_CUDNN_FLAGS = Lock()  # which all threads share
_LOADING_ERRORS = (
    RuntimeError, ValueError, TypeError, OSError, EOFError, LookupError, pickle.PickleError, SafetensorError
)  # fmt: skip


def stack_on_device(arrays: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """For a GPU the batch is built in page-locked memory, so that the copy does not block this process."""
    if not all(isinstance(array, np.ndarray | np.number | torch.Tensor) for array in arrays):
        raise UserError(f"An extractor's `prepare` gave {type(arrays[0]).__name__}. Return an array of numbers.")
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise UserError(
            f"An extractor's `prepare` gave the shapes {shapes}: videos differ in size, and a last window is shorter.\n"
            "Make them alike, or set `takes_arrays = True`."
        )
    parts = [torch.from_numpy(np.asarray(array, order="C")) for array in arrays]
    staged = torch.empty(len(parts), *parts[0].shape, dtype=parts[0].dtype, pin_memory=device.type == "cuda")
    return torch.stack(parts, out=staged).to(device, non_blocking=True)


@contextmanager
def cudnn_settings(tunes: bool = False) -> Iterator[None]:
    """Without TF32, which would move a GPU's rows by about 1e-3. Tuning pays only for a shape that comes again."""
    with _CUDNN_FLAGS, torch.backends.cudnn.flags(enabled=True, benchmark=tunes, allow_tf32=False):
        yield


class CpuThreads:
    """Gives each core its own part of a batch. Threads that share every operation wait for the slowest each time."""

    def __init__(self, batch: int) -> None:
        cores = torch.get_num_threads()
        self.count = min(cores, batch)
        self.threads = ThreadPoolExecutor(self.count, initializer=_use_threads, initargs=(cores // self.count,))

    def run(self, function: Any, windows: torch.Tensor | Sequence[np.ndarray]) -> torch.Tensor:
        """A tensor is cut into equal parts. Arrays go singly, so that no row depends on the rest of its batch."""
        parts = windows.chunk(self.count) if isinstance(windows, torch.Tensor) else [[array] for array in windows]
        return torch.cat(list(self.threads.map(torch.inference_mode()(function), parts)))


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call of torch would replace its number with the last one set
    torch.set_num_threads(count)


class Inference:
    def __init__(self, extractor: "RowExtractor", files: Sequence[Path], device: torch.device) -> None:
        self.extractor, self.device = extractor, device
        self.batch = extractor.cpu_batch if device.type == "cpu" else extractor.gpu_batch
        self.half = False  # on a GPU, true until a trial in both precisions fails
        self.is_exact, self._batches = True, count()
        self.threads = CpuThreads(self.batch) if device.type == "cpu" else None
        try:
            self.network = extractor.load_network(files)
        except _LOADING_ERRORS as error:
            if not files or not type(extractor).__module__.startswith("pipeline."):
                raise  # a user's own code, whose traceback is wanted
            raise UserError(
                f"{' or '.join(map(str, files))} is damaged, or holds something other than this network's weights.\n"
                "Replace it, or pass another --weights DIR."
            ) from error
        if isinstance(self.network, torch.nn.Module):
            self.network.to(device).eval().requires_grad_(False)
            self.half = extractor.may_round and device.type == "cuda"
            if extractor.may_round and is_bfloat16_cpu(device):
                self.is_exact = not extractor.to_bfloat16(self.network)
            pack_linear_layers(self.network, ENCODING)

    def rows(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        """When memory runs out the batch is halved, and stays so."""
        done: list[np.ndarray] = []
        while len(done) < len(windows):
            try:
                done += list(self._rows(windows[len(done) : len(done) + self.batch]))
            except torch.OutOfMemoryError:
                if self.batch == 1:
                    raise
                self.batch //= 2
        return np.stack(done)

    @torch.inference_mode()
    def _rows(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):  # each thread has its own choice
            inputs = self.extractor.to_device(self.network, windows, self.device)
            with cudnn_settings(tunes=len(windows) == self.batch and not self.extractor.takes_arrays):
                return self._checked_run(inputs)

    def _checked_run(self, inputs: torch.Tensor | Sequence[np.ndarray]) -> np.ndarray:
        if not self.half:
            return self._run(inputs, half=False)
        rough = self._run(inputs, half=True)
        if next(self._batches) % _HALF_TRIAL_EVERY and np.isfinite(rough).all():
            self.is_exact = False
            return rough
        exact = self._run(inputs, half=False)
        self.half = bool((np.linalg.norm(rough - exact, axis=1) <= _HALF_ERROR * np.linalg.norm(exact, axis=1)).all())
        return exact

    def _run(self, inputs: torch.Tensor | Sequence[np.ndarray], half: bool) -> np.ndarray:
        if self.threads and not half:
            return self.threads.run(self._forward, inputs).numpy()
        with torch.autocast(self.device.type, torch.float16, enabled=half):
            return self._forward(inputs).cpu().numpy()

    def _forward(self, inputs: torch.Tensor | Sequence[np.ndarray]) -> torch.Tensor:
        rows, width = self.extractor.rows(self.network, inputs), self.extractor.width
        rows = rows if isinstance(rows, torch.Tensor) else torch.tensor(np.asarray(rows))
        if rows.ndim != 2 or len(rows) != len(inputs) or width not in (0, rows.shape[1]):
            raise UserError(
                f"The extractor {self.extractor.name} gave the shape {list(rows.shape)} for {len(inputs)} windows.\n"
                f"Its rows should be [{len(inputs)}, {width}]; correct them, or its width."
            )
        return rows.float()
