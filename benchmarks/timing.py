"""What the benchmarks share: their arguments, and timing two ways in turn so that a machine's moods cancel."""

import argparse
import statistics
import sys
import time


def arguments():
    return argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)


def race(baseline, ours, rounds):
    """Returns each way's median seconds, then each way's last result."""
    seconds, results = ([], []), [None, None]
    for _ in range(rounds):
        for index, work in enumerate((baseline, ours)):
            started = time.perf_counter()
            results[index] = work()
            seconds[index].append(time.perf_counter() - started)
    return *map(statistics.median, seconds), *results


def report(work, baseline, ours, unit, agreement, agrees):
    print(f"{work}: {baseline:.3g} -> {ours:.3g} {unit}, {baseline / ours:.1f}x; {agreement}", flush=True)
    if not agrees:
        sys.exit("The two ways do not agree.")
