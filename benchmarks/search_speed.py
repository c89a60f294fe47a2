"""A search over 10,000 indexed videos: as a whole command, and once loaded.

Each is a small file of its own, with the tracks of one of the real videos in `--work`, which `search` has indexed.
"""

import os
import shutil
import statistics
import tempfile
import time
from itertools import cycle
from pathlib import Path

from benchmarks.timing import arguments, seconds_and_gigabytes
from pipeline import api
from pipeline.catalogue.update import catalogued
from pipeline.workspace import Workspace

QUERIES = ["someone opens a fridge", "a dog barks", "thank you for watching", "a red car at night", "people dancing"]

parser = arguments()
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--count", type=int, default=10_000)
given = parser.parse_args()
real = Workspace(given.work)
with tempfile.TemporaryDirectory(dir=given.work) as folder:
    videos, many = Path(folder) / "videos", Workspace(Path(folder) / "work")
    videos.mkdir()
    for number in range(given.count):
        (videos / f"{number}.mp4").write_text(str(number))
    entries, _ = catalogued(many, videos)
    tracks = [list(real.features.glob(f"*/{entry.content}.*")) for entry in real.catalogue().videos.values()]
    for entry, files in zip(entries.values(), cycle(filter(None, tracks))):
        for file in files:
            (many.features / file.parent.name).mkdir(exist_ok=True)
            os.link(file, many.features / file.parent.name / f"{entry.content}{file.suffix}")
    for file in [real.root / "workspace.json", *real.features.glob("sets/*")]:
        (copy := many.root / file.relative_to(real.root)).parent.mkdir(exist_ok=True)
        shutil.copy(file, copy)

    for name, flags in [
        ("the first, which makes the tables", []),
        *[("a later one", [])] * 3,
        ("with --videos", ["--videos", videos]),
    ]:
        seconds, gigabytes = seconds_and_gigabytes("search", QUERIES[0], "--work", many.root, *flags)
        print(f"{name}: {seconds:.1f} s, {gigabytes:.1f} GB", flush=True)
    index, times = api.open_index(work=many.root), []
    index.search("to load the models")
    for query in QUERIES:
        started = time.perf_counter()
        index.search(query)
        times.append(time.perf_counter() - started)
    sizes = ", ".join(f"{len(table.texts):,} of {source}" for source, table in index.ranking.tables.items())
    print(f"once loaded: {statistics.median(times):.3f} s. Moments: {sizes}")
