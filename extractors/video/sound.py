"""Sound from ffmpeg, streamed on the clip's one clock."""

from collections.abc import Generator
from contextlib import closing, suppress
from itertools import chain, islice, pairwise
from typing import Any

import ffmpeg
import numpy as np

from pipeline.extractors.video.pipes import LEAD_SECONDS, piped, source
from pipeline.extractors.video.probe import Probe, VideoError
from pipeline.extractors.video.windows import SAMPLE_RATE

_MAX_KNOWN_CHANNELS = 8  # ffmpeg cannot guess where more loudspeakers stand
# Two channels are out of phase when their difference has this many times the power of their sum, and can be heard.
_OUT_OF_PHASE_RATIO, _AUDIBLE_POWER = 4, 1e-7


class Sound:
    """The clip's sound as mono float32 at 16 kHz, read forwards. It is silent wherever there is none."""

    def __init__(self, clip: Probe) -> None:
        self._blocks = _sound_blocks(clip)
        self._first = 0
        self._held = np.empty(0, np.float32)

    def samples(self, first: int, count: int) -> np.ndarray:
        while self._first + len(self._held) < first + count and (block := next(self._blocks, None)) is not None:
            self._held = np.concatenate([self._held, _mono(block)])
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


def is_ever_out_of_phase(clip: Probe) -> bool:
    with closing(_sound_blocks(clip)) as blocks:
        return clip.channels >= 2 and any(map(_is_out_of_phase, blocks))


def _mono(block: np.ndarray) -> np.ndarray:
    """The mean of the channels. One that is inverted, as by a miswired cable, is turned back so as not to cancel."""
    if len(block) == 1:
        return block[0]
    left, right = block
    return (left - right) / 2 if _is_out_of_phase(block) else (left + right) / 2


def _is_out_of_phase(block: np.ndarray) -> bool:
    left, right = block[[0, -1]]
    mid, side = np.square((left + right) / 2).mean(), np.square((left - right) / 2).mean()
    return bool(side > max(_OUT_OF_PHASE_RATIO * mid, _AUDIBLE_POWER))


def _sound_blocks(clip: Probe) -> Generator[np.ndarray, None, None]:
    """A second at a time, as float32 [channels, samples]: left and right, or one channel.

    A change of rate or channels would restart ffmpeg's filters, and so their clock. One process is told to fail then,
    and two carry on from the same second, the last of which never sees a change. For a short clip, starting a process
    costs more than all the decoding.
    """
    if clip.audio_stream is None:
        return
    channels, done = 2 if 2 <= clip.channels <= _MAX_KNOWN_CHANNELS else 1, 0

    def blocks(*outputs: Any) -> Generator[np.ndarray, None, None]:
        with closing(piped(outputs, 4 * channels * SAMPLE_RATE, "sound", clip.audio_codec)) as pieces:
            yield from (np.frombuffer(piece, "<f4").reshape(-1, channels).T for piece in pieces)

    with suppress(VideoError), closing(blocks(_gapless(_uniform(clip, channels, reinit_filter=0)))) as direct:
        for block, _ in pairwise(chain(direct, [None])):  # the block before a failure is cut short, and is held back
            assert block is not None
            yield block
            done += 1
        return
    first = _uniform(clip, channels).output("pipe:", format="nut", acodec="pcm_f32le")
    with closing(blocks(first, _gapless(ffmpeg.input("pipe:", format="nut")))) as relayed:
        yield from islice(relayed, done, None)


def _uniform(clip: Probe, channels: int, **input_options: int) -> Any:
    """The sound at our rate and in these channels, on the clip's clock plus the lead."""
    stream = source(clip, **input_options)[str(clip.audio_stream)]
    if clip.channels > _MAX_KNOWN_CHANNELS:
        stream = stream.filter("pan", "mono|c0<" + "+".join(f"c{index}" for index in range(clip.channels)))
    # Channels are averaged instead of added, and a mono stretch of a stereo recording keeps its level.
    mixing = {"rematrix_maxval": 1} | ({"rematrix_volume": -1} if channels == 2 else {})
    return (
        stream.filter("asetpts", f"PTS-({clip.origin_seconds - LEAD_SECONDS})/TB")
        .filter("aresample", SAMPLE_RATE, **mixing)
        .filter("aformat", sample_fmts="flt", channel_layouts="stereo" if channels == 2 else "mono")
    )


def _gapless(stream: Any) -> Any:
    """With silence for a late start and for any gap."""
    on_time = stream.filter("asetpts", f"PTS-{LEAD_SECONDS}/TB")
    return on_time.filter("aresample", first_pts=0, **{"async": 1}).output("pipe:", format="f32le")
