"""pytorchvideo's I3D ResNet-50 up to its last feature map. It is another network than the paper's Inception I3D."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.extractors.base import Files, RowExtractor
from pipeline.extractors.i3d.streams import centre
from pipeline.extractors.video.windows import Window
from pipeline.extractors.weights import PublishedFile, read_state

MEAN, DEVIATION = 0.45, 0.225  # of every colour, as in its training
FRAMES = 8


def holds_weights(path: Path) -> bool:
    """Whether the file is whole, and has finite values of the right shape for every layer."""
    shapes = {name: value.shape for name, value in _untrained().state_dict().items() if value.is_floating_point()}
    try:
        if zipfile.is_zipfile(path):  # whose CRCs torch does not check
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    return False
        state = read_state(path)["model_state"]
        return all(state[name].shape == shape and state[name].isfinite().all() for name, shape in shapes.items())
    except Exception:  # a reply that is no checkpoint can fail in any way
        return False


# Its publisher gives no checksum.
I3D_R50 = PublishedFile(
    "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/I3D_8x8_R50.pyth", validate=holds_weights
)


class I3dResNet(RowExtractor):
    name, stream, width = "i3d-r50", "rgb", 2048
    weights, requires, cpu_batch = (I3D_R50,), "pytorchvideo", 1

    def prepare(self, window: Window) -> np.ndarray:
        """uint8 [8, 224, 224, 3], evenly spaced over the window."""
        places = ((2 * k + 1) * window.windowing.window // (2 * FRAMES) for k in range(FRAMES))
        return np.stack([centre(window.frames[place]) for place in places])

    def load_network(self, files: Files) -> Any:
        from torch import nn

        network = _untrained()
        network.load_state_dict(read_state(files[0])["model_state"])
        return nn.Sequential(*network.blocks[:-1])

    def rows(self, network: Any, windows: Any) -> Any:
        return network((windows.movedim(-1, 1) / 255 - MEAN) / DEVIATION).mean(dim=(2, 3, 4))


def _untrained() -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about its use of torch.jit
        from pytorchvideo.models.hub import i3d_r50

    return i3d_r50()
