"""The paper set's work on a GPU, with untrained networks, which take the same time. It needs no download.

First each stream, from prepared windows of a moving texture to rows, which needs no ffmpeg either. Then, given
`--videos`, the whole command from files to stored rows.
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.timing import arguments, seconds_and_gigabytes
from pipeline import api
from pipeline.data.features import Windowing
from pipeline.extractors import vggish
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.streams import I3D_FLOW, I3D_RGB, DeviceTvl1I3d, RgbI3d

parser = arguments()
parser.add_argument("--windows", type=int, default=128)
parser.add_argument("--device", type=torch.device, default="cuda")
parser.add_argument("--videos", type=Path, help="A folder of real videos; half an hour of them hides the start.")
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
with tempfile.TemporaryDirectory() as folder:
    video_seconds, total = given.windows * Windowing().stride / Windowing().fps, 0
    for (kind, (module, make_window)), source in zip(
        STREAMS.items(), (I3D_RGB, I3D_FLOW, *vggish.Vggish.weights), strict=True
    ):
        torch.save(module.state_dict(), file := Path(folder) / source.name)
        extractor = kind()
        extractor.may_round = True
        network = extractor.load([file], given.device)
        for _ in range(2):  # cuDNN tunes itself, and Triton compiles
            network.rows([make_window() for _ in range(network.batch)])
        windows, started = [make_window() for _ in range(given.windows)], time.perf_counter()
        network.rows(windows)
        total += (seconds := time.perf_counter() - started)
        print(f"{kind.name}: {video_seconds / seconds:.3g}x real time, batch {network.batch}, float16 {network.half}")
    print(f"the networks together: {video_seconds / total:.3g}x real time")
    if given.videos:
        work = Path(folder) / "work"
        options = ["--weights", folder, "--device", given.device, "--work", work]
        seconds, _ = seconds_and_gigabytes("extract", "--videos", given.videos, *options)
        video_seconds = sum(features.times_seconds[-1, 1] for features in api.open_features(work=work).values())
        print(f"the whole command: {video_seconds / seconds:.3g}x real time")
