"""The `--device` option."""

import torch

from data.errors import UserError


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(
            f"This machine has no usable device {name}. Leave out --device, or pass --device cpu."
        ) from error
    return device
