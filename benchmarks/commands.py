"""The product's own commands, as the benchmarks on real clips run them."""

import csv
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.cli.text import scores


def pipeline(work: Path, *words: object) -> Any:
    command = [sys.executable, "-m", "pipeline", *map(str, words), "--work", str(work), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def learn_and_score(work: Path, run: str, seen: Sequence[Sequence[str]], unseen: Sequence[Sequence[str]]) -> str:
    """A bare `train` on rows of video, question and answer; then scores on the unseen ones, also shuffled."""
    train, test, real, shuffled = (work / f"{run}-{part}.csv" for part in ("train", "test", "real", "shuffled"))
    for path, rows in [(train, seen), (test, unseen)]:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("video", "question", "answer"), *rows])
    pipeline(work, "train", "--dialogs", train, "--run", run)
    pipeline(work, "generate", "--dialogs", test, "--output", real)
    pipeline(work, "generate", "--dialogs", test, "--output", shuffled, "--shuffle-videos")
    report = pipeline(work, "evaluate", "--answers", real, "--compare", shuffled, "--references", test)
    return scores(report, ("real videos", "shuffled videos"))
