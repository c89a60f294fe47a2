"""The I3D that extraction runs against the plain eager definition."""

from pathlib import Path

import torch

from benchmarks.timing import arguments, race, report
from pipeline.extractors.i3d import network as i3d
from pipeline.extractors.i3d.fast import FastI3D

parser = arguments()
parser.add_argument("--weights", type=Path, help="rgb_imagenet.pt. Default: untrained, which takes the same time.")
parser.add_argument("--windows", type=int, default=1)
parser.add_argument("--device", default="cpu")
given = parser.parse_args()

torch.backends.cudnn.allow_tf32 = False
plain = i3d.load(given.weights, channels=3) if given.weights else i3d.I3D(3).eval()
fast = FastI3D(plain).to(given.device)
plain.to(given.device)
windows = torch.randint(256, (given.windows, 16, 224, 224, 3), dtype=torch.uint8, device=given.device)
with torch.inference_mode():
    theirs, ours, wanted, rows = race(lambda: plain(windows).cpu(), lambda: fast(windows).cpu(), rounds=7)
error = (rows - wanted).norm() / wanted.norm()
report("I3D", theirs / given.windows, ours / given.windows, "s a window", f"relative error {error:.0e}", error < 1e-4)
