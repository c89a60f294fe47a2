"""The `--device` option. Importing this does not load torch."""

from typing import TYPE_CHECKING

from data.errors import UserError

if TYPE_CHECKING:
    import torch


def choose_device(name: str | None) -> "torch.device":
    import torch

    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"This machine has no usable device {name or 'cuda'}: {cause}\nPass --device cpu.") from error
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # or streams and pinned memory would open the first GPU too
    return device


def all_devices(names: str | None) -> list[str | None]:
    """Those of a list such as `cuda:0,cuda:2`; by default, and for `cuda`, every GPU."""
    if names not in (None, "cuda"):
        return [name.strip() for name in str(names).split(",")]
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] or [names]
