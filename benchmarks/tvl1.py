"""Our TV-L1 against OpenCV's DualTVL1 at its defaults, on frame pairs from all over each clip.

It needs opencv-contrib-python-headless, in the place of opencv-python-headless.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import arguments, race, report
from pipeline.extractors.flow.dis import dis_flow
from pipeline.extractors.flow.tvl1 import tvl1_flow
from pipeline.extractors.video.decoding import read_frames
from pipeline.extractors.video.probe import probe

PAIRS = 12


def opencv_flow(first, second):
    return cv2.optflow.DualTVL1OpticalFlow.create().calc(first, second, None)


def compare(path, threads):
    grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in read_frames(probe(path), 25)]
    moving = [pair for pair in pairwise(grey) if not np.array_equal(*pair)]  # we skip the others altogether
    pairs = [moving[index] for index in np.linspace(0, len(moving) - 1, PAIRS, dtype=int)]
    tvl1_flow(*pairs[0])  # loads the compiled code
    theirs, ours, wanted, flows = race(
        lambda: [opencv_flow(*pair) for pair in pairs], lambda: list(threads.map(lambda p: tvl1_flow(*p), pairs)), 1
    )
    distance = np.linalg.norm(np.stack(wanted) - flows, axis=-1).mean()
    report(path.name, 1000 * theirs / PAIRS, 1000 * ours / PAIRS, "ms a pair", f"{distance:.4f} px", distance <= 0.05)
    distance = np.linalg.norm(np.stack(wanted) - [dis_flow(*pair) for pair in pairs], axis=-1).mean()
    print(f"  DIS is {distance:.3f} px from OpenCV's TV-L1")


if __name__ == "__main__":
    parser = arguments()
    parser.add_argument("clips", type=Path, nargs="+")
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        for clip in parser.parse_args().clips:
            compare(clip, pool)
