"""What a host can feed a GPU with the paper set: `extract` from files to stored rows, with networks that take no time.

Windows are decoded, sent, batched and stacked as for a GPU. They are uploaded to the meta device, which holds no data.
"""

import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.timing import arguments
from pipeline import api
from pipeline.data.features import Windowing
from pipeline.extractors.flow.pairs import PairCache
from pipeline.extractors.i3d.streams import DeviceTvl1I3d, RgbI3d
from pipeline.extractors.vggish import Vggish

TARGET = 100  # times real time


def without_network(extractor):
    class StandIn(extractor):
        name, weights, version = f"no-{extractor.name}", (), "1"
        cpu_batch, takes_arrays = extractor.gpu_batch, True  # so that batches span videos

        def load_network(self, files):
            return SimpleNamespace(
                pairs=PairCache(), estimator=lambda first, _: first.new_empty(*first.shape, 2).float()
            )

        def compute(self, model, inputs):
            import torch

            uploader = extractor()
            uploader.to_device(model.network, inputs, torch.device("meta"))
            return list(np.zeros((len(inputs), self.width), np.float32))

        def labels(self, network, rows):
            return {}

    return StandIn


if __name__ == "__main__":
    parser = arguments()
    parser.add_argument("videos", type=Path)
    videos, stand_ins = parser.parse_args().videos, [without_network(it) for it in (RgbI3d, DeviceTvl1I3d, Vggish)]
    import torch

    torch.stack([torch.zeros(1, device="meta").clip(0, 1) / 2])  # the first such call loads much of torch
    with tempfile.TemporaryDirectory() as work:
        before, started = os.times(), time.perf_counter()
        api.extract(videos, extractors=stand_ins, device="cpu", work=work)
        seconds, used = time.perf_counter() - started, np.subtract(os.times(), before)
        video_seconds = sum(features.times_seconds[-1, 1] for features in api.open_features(work=work).values())
    own, frames = used[:2].sum(), video_seconds * Windowing().fps
    print(f"{video_seconds:.0f} s of video in {seconds:.1f} s: {frames / used[:4].sum():.0f} frames a second a core")
    print(f"{TARGET}x real time needs {TARGET * used[:4].sum() / video_seconds:.1f} cores", end=", ")
    print(f"of which the process that feeds the GPU takes {TARGET * own / video_seconds:.1f}")
