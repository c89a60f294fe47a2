"""Peak memory of `pipeline extract` and its decoders, for a clip looped to 1 and to 10 minutes.

Other arguments go to `extract`.
"""

import tempfile
from pathlib import Path

import ffmpeg

from benchmarks.timing import arguments, seconds_and_gigabytes

parser = arguments()
parser.add_argument("clip", type=Path)
given, options = parser.parse_known_args()
peaks = []
for minutes in (1, 10):
    with tempfile.TemporaryDirectory() as folder:
        video = f"{folder}/looped.mp4"
        ffmpeg.input(str(given.clip), stream_loop=-1).output(video, t=60 * minutes, c="copy").run(quiet=True)
        peaks.append(seconds_and_gigabytes("extract", "--videos", video, "--work", folder, *options)[1])
print(f"peak memory: {peaks[0]:.2f} GB for 1 minute, {peaks[1]:.2f} GB for 10, {peaks[1] / peaks[0]:.2f}x")
