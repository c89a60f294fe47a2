"""How far each stream's default rows lie from those of `--precision float32`. Other arguments go to extract."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import pipeline
from benchmarks.timing import arguments

LIMIT = 0.02

parser = arguments()
parser.add_argument("videos", type=Path)
given, options = parser.parse_known_args()
with tempfile.TemporaryDirectory() as folder:
    quick, exact = (Path(folder) / precision for precision in ("auto", "float32"))
    for output in (quick, exact):
        pipeline(Path(folder) / "work", "extract", "--videos", given.videos, *options, "--precision", output.name)
        pipeline(Path(folder) / "work", "export", "--output", output)
    worst = 0
    for stream in sorted({path.name for path in exact.glob("[!.]*")} - {"times"}):
        ours, wanted = (np.vstack([*map(np.load, sorted((it / stream).rglob("*.npy")))]) for it in (quick, exact))
        errors = np.linalg.norm(ours - wanted, axis=1) / np.linalg.norm(wanted, axis=1).clip(min=1e-30)
        print(f"{stream}: {len(errors):,} rows, median {np.median(errors):.2%}, largest {errors.max():.2%}")
        worst = max(worst, errors.max())
if worst > LIMIT:
    sys.exit(f"A row is over {LIMIT:.0%} away.")
