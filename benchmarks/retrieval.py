"""Text to video on MSR-VTT's 1k-A set: each clip's standard sentence is searched for among all 1,000."""

import json
from pathlib import Path

import numpy as np

from benchmarks.timing import arguments
from pipeline import api

parser = arguments()
parser.add_argument("videos", type=Path)
parser.add_argument("labels", type=Path, help="One clip a line, with `video`, `split` and `query`.")
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--weights", type=Path)
given = parser.parse_args()
index = api.open_index(given.videos, weights=given.weights, work=given.work)
clips = [json.loads(line) for line in given.labels.read_text().splitlines()]
found = [[result["video"] for result in index.search(clip["query"], top=10)] for clip in clips]
ranks = np.array([[*names, clip["video"]].index(clip["video"]) for clip, names in zip(clips, found, strict=True)])
is_tuned_on = np.array([clip["split"] == "valid" for clip in clips])
for name, chosen in [("all", ranks), ("without the validation clips' sentences", ranks[~is_tuned_on])]:
    print(f"{name} ({len(chosen)}): " + ", ".join(f"R@{k} {100 * np.mean(chosen < k):.1f}" for k in (1, 5, 10)))
