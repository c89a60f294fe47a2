import pytest

from pipeline.extractors.video.decoding import read_frames
from pipeline.extractors.video.stills import Stills
from tests.media import ffmpeg, is_upright, time_shown, write_clock_clip


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_clock_clip(tmp_path_factory.mktemp("stills") / "base.mp4", seconds=9, encoding="-g 30")


@pytest.mark.parametrize(
    ("name", "making", "offset"),
    [
        ("copy.mp4", "-i {base} -c copy", 0),
        ("copy.mkv", "-i {base} -c copy", 0),
        ("copy.ts", "-i {base} -c copy", 0),
        ("other.avi", "-i {base} -c:v mpeg4 -q:v 2", 0),
        ("-late start:1.mkv", "-i {base} -c copy -output_ts_offset 100", 0),
        ("trimmed.mp4", "-ss 1.32 -i {base} -c copy", 1.32),
    ],
)
def test_a_still_is_what_a_player_shows(name, making, offset, base, tmp_path):
    stills = Stills(ffmpeg(making, tmp_path / name, base=base))
    ticks, decoded = [0, 12, 23, 50, 75], list(read_frames(stills.clip, fps=10))
    shown = [time_shown(frame) for frame in stills.pictures([tick / 10 for tick in ticks], 512).frames]
    assert shown == [time_shown(decoded[tick]) for tick in ticks]
    assert shown == pytest.approx([offset + tick / 10 for tick in ticks], abs=0.08)
    assert time_shown(stills.at(1000, 512)) == 8.96


def test_a_still_is_upright_and_is_never_enlarged(base, tmp_path):
    sideways = ffmpeg("-i {base} -vf transpose=1 -t 1", tmp_path / "sideways.mp4", base=base)
    stills = Stills(ffmpeg("-i {base} -c copy -metadata:s:v rotate=90", tmp_path / "phone.mp4", base=sideways))
    assert is_upright(stills.at(0.5, 512))
    assert (stills.at(0.5, 512).shape, stills.at(0.5, 60).shape) == ((120, 160, 3), (60, 80, 3))
