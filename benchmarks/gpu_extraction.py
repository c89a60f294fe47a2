"""The paper set's work on a GPU, from prepared windows to rows. It needs no download and no ffmpeg.

The networks are untrained and the frames are a moving texture. Decoding is left out, so this bounds the command.
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.timing import arguments
from pipeline.data.features import Windowing
from pipeline.extractors import vggish
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.streams import DeviceTvl1I3d, RgbI3d

parser = arguments()
parser.add_argument("--windows", type=int, default=64)
parser.add_argument("--device", type=torch.device, default="cuda")
given = parser.parse_args()
random = np.random.default_rng(0)


def moving_texture():
    texture, shift = cv2.resize(random.integers(0, 255, (32, 43), np.uint8), (341, 256)), random.integers(1, 4, 2)
    return np.stack([np.roll(texture, shift * index, (0, 1)) for index in range(17)])


STREAMS = {
    RgbI3d: (i3d.I3D(3), lambda: random.integers(0, 256, (16, 224, 224, 3), np.uint8)),
    DeviceTvl1I3d: (i3d.I3D(2), moving_texture),
    vggish.Vggish: (vggish.untrained_vggish(), lambda: random.random((1, vggish.PATCH_SAMPLES), np.float32)),
}
video_seconds, total = given.windows * Windowing().stride / Windowing().fps, 0
for extractor, (module, make_window) in STREAMS.items():
    with tempfile.NamedTemporaryFile() as file:
        torch.save(module.state_dict(), file.name)
        network = extractor().load([Path(file.name)], given.device)
    network.rows([make_window() for _ in range(network.batch)])
    windows, started = [make_window() for _ in range(given.windows)], time.perf_counter()
    network.rows(windows)
    total += (seconds := time.perf_counter() - started)
    print(f"{extractor.name}: {video_seconds / seconds:.3g}x real time, batch {network.batch}, float16 {network.half}")
print(f"paper: {video_seconds / total:.3g}x real time")
