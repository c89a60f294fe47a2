import numpy as np
import pytest

from pipeline.data.features import Windowing
from pipeline.extractors.screen_text import ScreenText, text_lines
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.windows import row_times
from tests.media import ffmpeg

WINDOWS = Windowing(fps=1, window=2, stride=2)


def read(video):
    clip, extractor = probe(video), ScreenText()
    lines = extractor.compute(None, [extractor.prepare(it) for it in sliding_windows(clip, WINDOWS, sharp=True)])
    events = extractor.finish(None, lines, Decoded(row_times(clip.duration_seconds, WINDOWS), 0))
    return [(event.text, event.start_seconds, event.end_seconds) for event in events if event.score > 0.85]


@pytest.mark.parametrize(
    "look", ["fontsize=30:fontcolor=white:box=1:boxcolor=black", "fontsize=110:fontcolor=black:box=1:boxcolor=white"]
)
def test_brief_and_lasting_lines_are_read_with_their_times(look, shared, tmp_path):
    lines = [("Gate 47 is open", 0.5, 2.5), ("Gate 48 is open", 2.5, 8)]
    drawn = [
        f"drawtext=text='{text}':x=90:y=500:{look}:boxborderw=30:enable='between(t,{a},{b})'" for text, a, b in lines
    ]
    making = f'-i {{clip}} -t 8 -an -preset ultrafast -vf "fps=5,scale=1280:720,{",".join(drawn)}"'
    video = ffmpeg(making, tmp_path / "a.mp4", clip=shared / "clips/v_ZNVhz7ctTq0.mp4")
    assert read(video) == [("Gate 47 is open", 0, 2), ("Gate 48 is open", 2, 8)]


@pytest.mark.parametrize("shape", [(2, 2), (9, 140), (27, 27), (256, 341)])
def test_noise_of_any_size_is_no_error(shape):
    lines = text_lines(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    assert all(score < 0.9 or len(text) < 3 for text, score in ScreenText().compute(None, [lines])[0])


def test_asking_for_sharp_frames_changes_no_other_extractors_frames(tmp_path):
    clip = probe(ffmpeg("-f lavfi -i testsrc2=s=1280x720:r=2:d=3", tmp_path / "a.mp4"))
    for usual, sharp in zip(sliding_windows(clip, WINDOWS), sliding_windows(clip, WINDOWS, sharp=True), strict=True):
        assert np.array_equal(usual.frames, sharp.frames)
        assert sharp.sharp_frames[0].shape == (512, 910, 3)
