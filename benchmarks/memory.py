"""Peak memory of `pipeline extract` and its decoders, for a clip looped to 1 and to 10 minutes.

Other arguments go to `extract`.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import ffmpeg
import psutil

from benchmarks.timing import arguments


def peak_bytes(command):
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return peak


parser = arguments()
parser.add_argument("clip", type=Path)
given, options = parser.parse_known_args()
peaks = []
for minutes in (1, 10):
    with tempfile.TemporaryDirectory() as folder:
        video = f"{folder}/looped.mp4"
        ffmpeg.input(str(given.clip), stream_loop=-1).output(video, t=60 * minutes, c="copy").run(quiet=True)
        command = [sys.executable, "-m", "pipeline", "extract", "--videos", video, "--work", folder, *options]
        peaks.append(peak_bytes(command) / 1e9)
print(f"peak memory: {peaks[0]:.2f} GB for 1 minute, {peaks[1]:.2f} GB for 10, {peaks[1] / peaks[0]:.2f}x")
