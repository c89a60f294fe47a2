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
    return device
