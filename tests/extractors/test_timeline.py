"""A clip has the length and the times that a player gives it, or is refused."""

import re
import shlex
import subprocess

import numpy as np
import pytest

from pipeline.data.features import Windowing
from pipeline.extractors.video.probe import VideoError, probe
from pipeline.extractors.video.windows import row_times
from tests.extractors.playing import TICKS, beep_seconds, times_shown
from tests.media import ffmpeg, write_clock_clip, write_with_invisible_frames, zero_the_end

FRAGMENTED = "-movflags frag_keyframe+empty_moov"


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_invisible_frames_do_not_put_the_picture_ahead(codec, clock_clip, tmp_path):
    path = write_with_invisible_frames(tmp_path / "a.webm", clock_clip, codec)
    assert len(probe(path).frame_seconds) > 100
    assert np.allclose(times_shown(path), TICKS)


def test_an_uncoded_mpeg4_frame_holds_the_one_before(clock_clip, tmp_path):
    """Xvid writes one where nothing has changed: the frame's time, and a flag that says that nothing follows."""
    raw = ffmpeg("-i {base} -c:v mpeg4 -q:v 2 -g 10 -f m4v", tmp_path / "a.m4v", base=clock_clip)
    start_code = b"\0\0\1\xb6"
    parts = raw.read_bytes().split(start_code)
    parts[9] = (int.from_bytes(parts[9][:2]) & 0xFFC0 | 0x1F).to_bytes(2)  # frame 8; the flag is the eleventh bit
    raw.write_bytes(start_code.join(parts))
    shown = times_shown(ffmpeg("-r 25 -i {base} -c copy", tmp_path / "a.mp4", base=raw))
    assert shown[8] == TICKS[7]
    assert np.allclose(shown[10:], TICKS[10:])


@pytest.mark.parametrize("stated", [2**32 - 1, 2**31 - 1, 30 * 90_000])
@pytest.mark.parametrize("encoding", ["-c copy", "-bf 0 -video_track_timescale 30000"])
def test_a_fragmented_mp4_lasts_as_long_as_its_samples(stated, encoding, clock_clip, tmp_path):
    path = ffmpeg(f"-i {{base}} {encoding} {FRAGMENTED}", tmp_path / "a.mp4", base=clock_clip)
    path.write_bytes(re.sub(rb"(?s)(mdhd.{16}).{4}", lambda box: box[1] + stated.to_bytes(4), path.read_bytes()))
    clip = probe(path)
    assert (clip.duration_seconds, clip.sound_seconds) == pytest.approx((4, 4), abs=0.1)
    assert np.allclose(times_shown(path)[:100], TICKS, atol=0.05)  # the sound's lead-in delays the picture


@pytest.mark.parametrize("options", ["", FRAGMENTED])
def test_an_mp4_holds_its_last_frame_for_as_long_as_that_sample_lasts(options, clock_clip, tmp_path):
    held = "-bsf:v \"setts=duration='if(eq(N,99),2/TB,DURATION)'\""
    plain = ffmpeg("-i {base} -an -bf 0", tmp_path / "plain.mp4", base=clock_clip)
    path = ffmpeg(f"-i {{base}} -c copy {held} {options}", tmp_path / "held.mp4", base=plain)
    assert probe(path).duration_seconds == pytest.approx(5.96)


def with_a_still(path, clock_clip, options):
    """The clock stands from 1 s to 13 s."""
    picture = "-vf \"setpts='PTS+gte(T,1)*12/TB'\" -fps_mode vfr -c:v libx264"
    return ffmpeg(f"-i {{base}} {picture} {options}", path, base=clock_clip)


STILL_TICKS = np.concatenate([TICKS[:25], np.full(300, 0.96), TICKS[25:]])


def test_a_still_stretch_in_mpeg_ts_is_held_while_the_sound_runs_on(clock_clip, tmp_path):
    path = with_a_still(tmp_path / "still.ts", clock_clip, "-af adelay=12s")
    assert np.allclose(times_shown(path), STILL_TICKS)
    assert beep_seconds(path) == pytest.approx(14, abs=0.03)


def mended(path):
    """The file after each command that its refusal suggests."""
    with pytest.raises(VideoError, match="clock jumps") as refusal:
        probe(path)
    for command in re.findall("`(.*?)`", str(refusal.value)):
        subprocess.run(
            [*shlex.split(command.replace("FILE", path.name)), "-y"], cwd=path.parent, check=True, capture_output=True
        )
        yield times_shown(path.with_name("new.mkv"))


def test_a_gap_without_sound_is_refused_with_a_mend_for_either_meaning(clock_clip, tmp_path):
    closed, kept = mended(with_a_still(tmp_path / "gap.ts", clock_clip, "-an -bf 0"))
    assert np.allclose(closed, TICKS)
    assert np.allclose(kept, STILL_TICKS)


@pytest.mark.parametrize("offset", [0, 60])
def test_joined_recordings_are_refused_with_a_mend_that_works(offset, clock_clip, tmp_path):
    parts = [
        ffmpeg(f"-i {{base}} -c copy -output_ts_offset {start}", tmp_path / "part.ts", base=clock_clip).read_bytes()
        for start in (0, offset)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    shown = next(mended(tmp_path / "joined.ts"))
    assert len(shown) == pytest.approx(200, abs=4)
    assert (shown[50], shown[150]) == pytest.approx((2, 2), abs=0.15)


DOWNLOADS = {
    "a.mkv": "-c copy",
    "live.mkv": "-c copy -live 1",
    "a.webm": "-c:v libvpx -deadline realtime",
    "a.ts": "-c copy",
    "a.mpg": "-q:v 2",
    "a.avi": "-c:v mpeg4",
    "a.flv": "-c copy",
    "a.wmv": "-q:v 2",
    "a.ogv": "",
    "a.mxf": "-q:v 2 -ar 48000",
    "a.gif": "",
    "a.mp4": "-c copy -movflags +faststart",
    "fragmented.mp4": f"-g 10 {FRAGMENTED}",
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_file_whose_second_half_is_zeros_is_refused_as_damaged(name, clock_clip, tmp_path):
    path = ffmpeg("-i {base} " + DOWNLOADS[name], tmp_path / name, base=clock_clip)
    assert len(times_shown(path)) == pytest.approx(100, abs=2)
    with pytest.raises(VideoError, match="damaged"):
        times_shown(zero_the_end(path))


@pytest.mark.parametrize(("name", "zeros"), [("a.mkv", 100_000), ("a.mp4", 100_000), ("a.ts", 512)])
def test_zeros_after_a_whole_file_do_no_harm(name, zeros, clock_clip, tmp_path):
    path = ffmpeg("-i {base} -c copy", tmp_path / name, base=clock_clip)
    path.write_bytes(path.read_bytes() + bytes(zeros))
    assert np.allclose(times_shown(path), TICKS)


def test_a_gif_plays_once_at_its_own_pace(tmp_path):
    path = ffmpeg("-i {base}", tmp_path / "a.gif", base=write_clock_clip(tmp_path / "a.mp4", seconds=2, fps=10))
    times = row_times(probe(path).duration_seconds, Windowing())
    assert (len(times), times[-1, 1]) == (4, 2)
    assert np.allclose(times_shown(path), np.arange(50) * 2 // 5 / 10)


def test_a_gif_of_one_frame_is_one_row(clock_clip, tmp_path):
    path = ffmpeg("-i {base} -frames:v 1", tmp_path / "a.gif", base=clock_clip)
    assert len(row_times(probe(path).duration_seconds, Windowing())) == 1
    assert set(times_shown(path)) == {0}


def test_a_cut_off_gif_is_refused_as_damaged(clock_clip, tmp_path):
    path = ffmpeg("-i {base}", tmp_path / "a.gif", base=clock_clip)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(VideoError, match="damaged"):
        times_shown(path)
