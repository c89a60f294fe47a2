"""`status`, `extract` with nothing to do, and training's memory, in workspaces of 1,000 and 10,000 videos.

The videos are a few bytes each and their rows, 30 seconds' worth, are written directly. The backbone is tiny.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.stand_ins import ROWS, save_untrained
from benchmarks.timing import arguments, seconds_and_gigabytes
from pipeline.data.features import Features
from pipeline.data.files import file_sha256
from pipeline.tracks.choice import FeatureOptions, choose_features
from pipeline.workspace import Workspace

arguments().parse_args()
for count in (1_000, 10_000):
    with tempfile.TemporaryDirectory() as folder:
        workspace, videos = Workspace(Path(folder) / "work"), Path(folder) / "videos"
        store = workspace.store(choose_features(workspace, FeatureOptions(features="light")))
        videos.mkdir()
        for index in range(count):
            (video := videos / f"{index}.mp4").write_text(str(index))
            for stream, spec in store.feature_set.streams.items():
                features = Features(ROWS[:, : spec.width] + index % 7, np.ones((len(ROWS), 2)))
                store.tracks[stream].write(file_sha256(video), features)
        rows = "".join(f"{index},who,{['man', 'room'][index % 2]}\n" for index in range(count))
        (videos / "dialogs.csv").write_text(f"video,question,answer\n{rows}")
        save_untrained(backbone := Path(folder) / "backbone", n_layer=1, n_embd=96, vocab_size=400)

        extract = ["extract", "--videos", videos, "--features", "light"]
        commands = extract, extract, ["status"], ["train", "--backbone", backbone, "--epochs", 1]
        _, rerun, status, train = (seconds_and_gigabytes(*words, "--work", workspace.root) for words in commands)
        stored = count * len(ROWS) * 4 * sum(store.feature_set.widths) / 1e9
        print(
            f"{count:,} videos, {stored:.2f} GB of rows: extract {rerun[0]:.1f} s, status {status[0]:.1f} s, "
            f"an epoch {train[0]:.0f} s in {train[1]:.2f} GB"
        )
