"""How far TV-L1's short cuts move the flow, and the rows of a trained I3D.

Untrained I3D-flow hardly depends on its input, so it would pass any short cut. This takes trained I3D-rgb instead: its
first layer loses a channel, and has its batch norm fitted to the flow.
"""

import time
from itertools import islice, pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.timing import arguments
from pipeline.data.features import Windowing
from pipeline.extractors.flow import tvl1
from pipeline.extractors.flow.pairs import grey
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.fast import FastI3D
from pipeline.extractors.i3d.streams import CROP, MAX_FLOW_PIXELS, scaled_crop
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.probe import probe
from pipeline.extractors.weights import read_state

MARGIN = 32  # pixels around the crop


def flows(windows):
    """[windows, 16, 224, 224, 2], and the seconds that they took."""
    started = time.perf_counter()
    found = [[scaled_crop(tvl1.tvl1_flow(*pair)) for pair in pairwise(frames)] for frames in windows]
    return torch.from_numpy(np.array(found)), time.perf_counter() - started


def near_the_crop(frames):
    top, left = (max(0, (side - CROP) // 2 - MARGIN) for side in frames[0].shape)
    return [frame[top : len(frame) - top, left : frame.shape[1] - left] for frame in frames]


def network_for(flow, weights):
    state, first = read_state(weights), "Conv3d_1a_7x7.conv3d.weight"
    network = i3d.I3D(channels=2).eval()
    network.load_state_dict(state | {first: state[first][:, :2]})
    network.Conv3d_1a_7x7.bn.momentum = 1
    network.Conv3d_1a_7x7.train()(flow.movedim(-1, 1))
    return FastI3D(network.eval())


parser = arguments()
parser.add_argument("--weights", type=Path, required=True, help="A trained rgb_imagenet.pt.")
parser.add_argument("clips", type=Path, nargs="+")
given = parser.parse_args()
torch.set_grad_enabled(False)
windows = [grey(it.frames) for clip in given.clips for it in islice(sliding_windows(probe(clip), Windowing()), 2, 4)]
tvl1.tvl1_flow(*windows[0][:2])  # loads the compiled code
exact, exact_seconds = flows(windows)
with patch.object(tvl1, "WARPS", tvl1.WARPS - 1):
    ways = {"a warp less": flows(windows)}
ways["only near the crop"] = flows(list(map(near_the_crop, windows)))
with patch.object(tvl1, "LEVEL_RATIO", float(np.nextafter(np.float32(tvl1.LEVEL_RATIO), 1))):
    ways["other rounding"] = flows(windows)
network = network_for(exact, given.weights)
wanted = network(exact)
for name, (flow, seconds) in ways.items():
    errors = (network(flow) - wanted).norm(dim=1) / wanted.norm(dim=1)
    pixels = MAX_FLOW_PIXELS * (flow - exact).norm(dim=-1).mean()
    print(f"{name}: {exact_seconds / seconds:.2f}x, {pixels:.3f} px, rows {errors.min():.1%} to {errors.max():.1%}")
