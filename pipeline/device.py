"""The `--device` option. Importing this does not load torch."""

import ctypes
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import console
from pipeline.data.errors import UserError

if TYPE_CHECKING:
    import torch

_GPU_HELP = "docs/installing.md says which driver and which build of torch a GPU needs"
# For a process of our own, before it loads torch.
TORCH_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",  # or idle threads would spin on the cores that the decoder processes need
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors spare a seventh of I3D's time in page faults
}


def choose_device(name: str | None) -> "torch.device":
    import torch

    name = name or ("cuda" if _has_working_gpu() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        hint = f"; {_GPU_HELP}" if name.startswith("cuda") else ""
        raise UserError(
            f"This machine has no usable device {name}: {_cause(error)}.\nPass --device cpu{hint}."
        ) from error
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # or streams and pinned memory would open the first GPU too
    return device


def all_devices(names: str | None) -> list[str | None]:
    """Those of a list such as `cuda:0,cuda:2`; by default, and for `cuda`, every GPU."""
    if names not in (None, "cuda"):
        return [name.strip() for name in str(names).split(",")]
    if not may_use_gpu(names):
        return [names]
    import torch

    if not (torch.cuda.is_available() if names else _has_working_gpu()):
        return [names]
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def may_use_gpu(name: str | None) -> bool:
    """False if that is plain without loading torch, so that decoding can begin at once."""
    if name or "torch" in sys.modules or Path("/dev/kfd").exists():  # the last is AMD's driver
        return name != "cpu"
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return False


def _has_working_gpu() -> bool:
    """Tells the user if there is a GPU that torch cannot use. It counts those too, as under an old driver."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch's own report of the same
        if torch.cuda.is_available():
            return True
        if torch.cuda.device_count():
            try:
                torch.cuda.init()
            except RuntimeError as error:
                console.note_once(f"Using the CPU, because torch cannot use the GPU: {_cause(error)}.\n{_GPU_HELP}.")
    return False


def _cause(error: Exception) -> str:
    import torch

    text, build = str(error), f"this torch, which is built for CUDA {torch.version.cuda}"
    if "driver on your system is too old" in text:
        return f"the NVIDIA driver is too old for {build}"
    if "no kernel image" in text:
        return f"the card is not supported by {build}"
    return text.partition("\n")[0].rstrip(".")
