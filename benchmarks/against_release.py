"""A whole command against the same in another release, in turn, each time in an empty workspace.

For example, with `git worktree add ../old 972c302`: `../old extract --videos clips/ --features light`.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.timing import arguments, seconds_and_gigabytes

parser = arguments()
parser.add_argument("--rounds", type=int, default=1)
parser.add_argument("--again", action="store_true", help="Also time a second run in the same workspace.")
parser.add_argument("release", type=Path, help="Its checkout. It runs with the packages that are installed here.")
parser.add_argument("words", nargs=argparse.REMAINDER, help="The command.")
given = parser.parse_args()

checkouts, runs = (given.release.absolute(), Path(__file__).parents[1]), ["first", "again"][: 1 + given.again]
measured = {(run, checkout): [] for run in runs for checkout in checkouts}
for checkout in checkouts * given.rounds:
    os.environ.update(PYTHONPATH=str(checkout), PYTHONSAFEPATH="1")
    with tempfile.TemporaryDirectory() as work:
        for run in runs:
            measured[run, checkout].append(seconds_and_gigabytes(*given.words, "--work", work))
for run in runs:
    (theirs, their_peak), (ours, our_peak) = (
        map(statistics.median, zip(*measured[run, checkout], strict=True)) for checkout in checkouts
    )
    print(f"{run}: {theirs:.1f} -> {ours:.1f} s, {theirs / ours:.2f}x; {their_peak:.1f} -> {our_peak:.1f} GB")
