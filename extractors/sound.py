"""Sound from ffmpeg, streamed on the clip's one clock."""

from collections.abc import Generator

import ffmpeg
import numpy as np

from extractors.pipes import LEAD_SECONDS, piped, source
from extractors.probe import Probe
from extractors.windows import SAMPLE_RATE

_MAX_KNOWN_CHANNELS = 8  # ffmpeg cannot guess where more loudspeakers stand


class Sound:
    """The clip's sound as mono float32 at 16 kHz, read forwards. It is silent wherever there is none."""

    def __init__(self, clip: Probe) -> None:
        self._blocks = _sound_blocks(clip)
        self._first = 0
        self._held = np.empty(0, np.float32)

    def samples(self, first: int, count: int) -> np.ndarray:
        while self._first + len(self._held) < first + count and (block := next(self._blocks, None)):
            self._held = np.concatenate([self._held, np.frombuffer(block, "<f4")])
        assert max(first, 0) >= self._first, "these samples were forgotten"
        result, lead = np.zeros(count, np.float32), max(0, -first)
        found = self._held[first + lead - self._first : max(0, first + count - self._first)]
        result[lead : lead + len(found)] = found
        return np.nan_to_num(result).clip(-1, 1)

    def forget_before(self, sample: int) -> None:
        dropped = min(max(0, sample - self._first), len(self._held))
        self._first, self._held = self._first + dropped, self._held[dropped:]

    def close(self) -> None:
        self._blocks.close()


def _sound_blocks(clip: Probe) -> Generator[bytes, None, None]:
    """Two processes, because a change of rate or channels restarts the first one's filters, and so their clock."""
    if clip.audio_stream is not None:
        stream = source(clip)[str(clip.audio_stream)]
        if clip.channels > _MAX_KNOWN_CHANNELS:
            stream = stream.filter("pan", "mono|c0<" + "+".join(f"c{index}" for index in range(clip.channels)))
        uniform = (
            stream.filter("asetpts", f"PTS-({clip.origin_seconds - LEAD_SECONDS})/TB")
            .filter("aresample", SAMPLE_RATE, rematrix_maxval=1)  # averages the channels instead of adding them
            .filter("aformat", sample_fmts="flt", channel_layouts="mono")
            .output("pipe:", format="nut", acodec="pcm_f32le")
        )
        gapless = (
            ffmpeg.input("pipe:", format="nut")
            .filter("asetpts", f"PTS-{LEAD_SECONDS}/TB")
            .filter("aresample", first_pts=0, **{"async": 1})  # silence for a late start and for any gap
            .output("pipe:", format="f32le")
        )
        yield from piped([uniform, gapless], 4 * SAMPLE_RATE, "sound")
