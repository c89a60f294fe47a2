"""The whole `pipeline extract` command, compilation included, against the published recipe.

That recipe is OpenCV's TV-L1 and a plain I3D, one after the other. It is timed on every `--sample`-th window and
scaled up, and is charged nothing for starting, decoding or sound.
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.timing import arguments, report
from benchmarks.tvl1 import opencv_flow
from pipeline.data.features import Windowing
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.streams import RgbI3d, scaled_crop
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.probe import probe
from pipeline.workspace import Workspace


@torch.inference_mode()
def published_row(window, rgb, flow):
    grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in window.frames]
    flows = np.stack([scaled_crop(opencv_flow(*pair)) for pair in pairwise(grey)])
    pictures = RgbI3d().prepare(window)
    return torch.cat([rgb(torch.from_numpy(pictures)[None]), flow(torch.from_numpy(flows)[None])]).numpy()


parser = arguments()
parser.add_argument("video", type=Path)
parser.add_argument("--weights", type=Path, required=True)
parser.add_argument("--sample", type=int, default=1)
given = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    command = ["extract", "--videos", given.video, "--weights", given.weights, "--device", "cpu", "--work", folder]
    command += ["--precision", "float32"]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "pipeline", *command], env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True
    )
    ours = time.perf_counter() - started
    workspace = Workspace(Path(folder))
    [entry] = workspace.catalogue().videos.values()
    rows = workspace.store(workspace.feature_set()).read(entry.content).rows

networks = i3d.load(given.weights / "rgb_imagenet.pt", 3), i3d.load(given.weights / "flow_imagenet.pt", 2)
chosen = slice(given.sample // 2, None, given.sample)
wanted, seconds = [], []
for window in islice(sliding_windows(probe(given.video), Windowing()), chosen.start, None, chosen.step):
    started = time.perf_counter()
    wanted.append(published_row(window, *networks))
    seconds.append(time.perf_counter() - started)
difference = rows[chosen, :4096].reshape(-1, 2, 2048) - wanted
errors = (np.linalg.norm(difference, axis=2) / np.linalg.norm(wanted, axis=2)).max(axis=0)
agreement = f"largest relative error of {len(wanted)} rows: rgb {errors[0]:.0e}, flow {errors[1]:.0e}"
report("extract", np.mean(seconds) * len(rows), ours, "s", agreement, errors[0] < 1e-4 and errors[1] < 1e-2)
