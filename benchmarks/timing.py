"""What the benchmarks share: their arguments, and timing two ways in turn so that a machine's moods cancel."""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil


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


def seconds_and_gigabytes(*words):
    """The time of a `pipeline` command, and the peak of the memory that it and its decoders hold together."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "pipeline", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.2)  # a look at the memory takes a little of the processor
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak / 1e9


def report(work, baseline, ours, unit, agreement, agrees):
    print(f"{work}: {baseline:.3g} -> {ours:.3g} {unit}, {baseline / ours:.1f}x; {agreement}", flush=True)
    if not agrees:
        sys.exit("The two ways do not agree.")
