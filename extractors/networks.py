"""Loading the extractors' networks, and running them on the device."""

import pickle
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from data.errors import UserError
from extractors.table import Extractor

_GPU_BATCH = 16


def read_state(path: Path) -> dict[str, torch.Tensor]:
    """The publishers' files are in PyTorch's format; `weights_only` keeps one from running code."""
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def read_pretrained(architecture: Any, path: Path) -> Any:
    import transformers

    transformers.utils.logging.disable_progress_bar()
    model, report = architecture.from_pretrained(
        path.parent, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    if report["missing_keys"]:  # transformers would fill them with random values
        raise ValueError("weights are missing")
    return model


class Network:
    """One extractor's step from prepared windows to rows."""

    def __init__(self, extractor: Extractor, weights: Path | None, device: torch.device) -> None:
        self.device = device
        self.batch = extractor.cpu_batch if device.type == "cpu" else _GPU_BATCH
        self.module: torch.nn.Module = torch.nn.Identity()
        if extractor.network:
            try:
                self.module = pkgutil.resolve_name(extractor.network)(weights)
            except (RuntimeError, ValueError, TypeError, OSError, EOFError, LookupError, pickle.PickleError,
                    SafetensorError) as error:  # fmt: skip
                raise UserError(
                    f"{weights} is damaged, or holds something other than this network's weights.\n"
                    "Replace it, or pass another --weights DIR."
                ) from error
        self.module.to(device)

    @torch.inference_mode()
    def rows(self, windows: list[np.ndarray]) -> np.ndarray:
        # TF32 convolutions would move a GPU's rows away from a CPU's by about 1e-3.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.module(torch.from_numpy(np.stack(windows)).to(self.device)).cpu().numpy()

    @torch.inference_mode()
    def labels(self, rows: np.ndarray) -> dict[str, float]:
        classify = getattr(self.module, "labels", None)
        return dict(classify(rows)) if classify else {}
