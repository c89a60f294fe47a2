"""`status`, and `extract` with nothing to do, in workspaces of 1,000 and 10,000 videos.

The videos are a few bytes each and their rows are written directly, since neither command may read them.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import arguments
from data.features import Features
from data.files import file_sha256
from data.store import StreamNotes
from pipeline.feature_choice import FeatureOptions, choose_features
from pipeline.workspace import Workspace


def seconds(*words):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pipeline", *words], check=True, capture_output=True)
    return time.perf_counter() - started


arguments().parse_args()
for count in (1_000, 10_000):
    with tempfile.TemporaryDirectory() as folder:
        workspace, videos = Workspace(Path(folder) / "work"), Path(folder) / "videos"
        store = workspace.store(choose_features(workspace, FeatureOptions("light")))
        videos.mkdir()
        for index in range(count):
            (video := videos / f"{index}.mp4").write_text(str(index))
            for stream, spec in store.feature_set.streams.items():
                features = Features(np.zeros((1, spec.width), np.float32), np.array([[0, 0.64]]))
                store.write(file_sha256(video), stream, features, StreamNotes())
        extract = ["extract", "--videos", videos, "--features", "light", "--work", workspace.root]
        seconds(*extract)
        print(f"{count:,} videos: extract {seconds(*extract):.1f} s, status {seconds('status', *extract[-2:]):.1f} s")
