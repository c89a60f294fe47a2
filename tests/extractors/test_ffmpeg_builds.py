"""What an ffmpeg lacks is named, and is not blamed on the video."""

import numpy as np
import pytest

from pipeline.data.errors import UserError
from pipeline.extractors.video import preview
from pipeline.extractors.video.decoding import read_frames
from pipeline.extractors.video.probe import VideoError, probe
from tests.extractors.playing import TICKS, beep_seconds, sound_of, times_shown
from tests.media import ffmpeg, stand_in_for, write_flat_colour

NO_LIBRARY = "echo 'error while loading shared libraries: libavdevice.so.59' >&2; exit 127"


@pytest.mark.parametrize("program", ["ffprobe", "ffmpeg"])
def test_a_program_that_cannot_start_stops_the_command_and_fails_no_video(
    program, cli, clock_clip, tmp_path, monkeypatch
):
    stand_in_for(program, NO_LIBRARY, tmp_path / "bin", monkeypatch)
    message = cli.error("extract", "--videos", clock_clip, "--features", "light", "--streams", "flow")
    assert f"{program} cannot start: error while loading shared libraries" in message
    assert not cli.json("status")["failures"]
    with pytest.raises(UserError, match=f"{program} cannot start"):
        sound_of(clock_clip)


def test_an_ffprobe_that_dies_midway_does_not_make_a_shorter_clip(clock_clip, tmp_path, monkeypatch):
    script = 'case "$*" in *packet=*) $REAL "$@" | head -n 50; kill -9 $$;; esac; exec $REAL "$@"'
    stand_in_for("ffprobe", script, tmp_path / "bin", monkeypatch)
    with pytest.raises(VideoError, match="ffprobe crashed"):
        probe(clock_clip)


@pytest.mark.parametrize(("tag", "read", "what"), [(b"apcn", times_shown, "picture"), (b"sowt", sound_of, "sound")])
def test_a_codec_that_no_ffmpeg_knows_is_named(tag, read, what, clock_clip, tmp_path):
    path = ffmpeg("-i {base} -t 0.2 -c:v prores -c:a pcm_s16le", tmp_path / "a.mov", base=clock_clip)
    path.write_bytes(path.read_bytes().replace(tag, b"zzzz"))
    with pytest.raises(VideoError, match=f"its {what} is zzzz, and this ffmpeg has no decoder"):
        read(path)


def test_a_decoder_that_this_build_lacks_is_named(clock_clip, tmp_path, monkeypatch):
    path = ffmpeg("-i {base} -c copy", tmp_path / "a.ts", base=clock_clip)
    script = (
        'case "$*" in *-codecs*) $REAL "$@" | sed "/ h264 /s/^ D/ ./"; exit;; *.ts*) exit 1;; esac; exec $REAL "$@"'
    )
    stand_in_for("ffmpeg", script, tmp_path / "bin", monkeypatch)
    with pytest.raises(VideoError, match="its picture is h264, and this ffmpeg has no decoder"):
        times_shown(path)


def test_a_decoder_that_is_only_a_stub_is_named(clock_clip, tmp_path, monkeypatch):
    log = "[libopenh264 @ 0x55] Unable to create decoder\nCould not open codec for input stream 0"
    script = f'case "$*" in *.mp4*) echo "{log}" >&2; exit 1;; esac; exec $REAL "$@"'
    stand_in_for("ffprobe", script, tmp_path / "bin", monkeypatch)
    with pytest.raises(VideoError, match="cannot open its decoder libopenh264"):
        probe(clock_clip)


@pytest.fixture
def without_encoders(tmp_path, monkeypatch):
    def remove(pattern):
        script = f'for word; do case "$word" in {pattern}) exit 1;; esac; done; exec $REAL "$@"'
        stand_in_for("ffmpeg", script, tmp_path / "bin", monkeypatch)

    preview._encoding.cache_clear()
    yield remove
    preview._encoding.cache_clear()


@pytest.mark.parametrize(
    ("lacking", "codecs"),
    [("nothing", ("h264", "aac")), ("libx264", ("vp9", "opus")), ("lib*264|libopus", ("vp9", "aac"))],
)
def test_the_preview_is_in_a_form_that_browsers_play(lacking, codecs, without_encoders, clock_clip, tmp_path):
    without_encoders(lacking)
    preview.write_preview(clock_clip, tmp_path / "preview.mp4")
    clip = probe(tmp_path / "preview.mp4")
    assert (clip.video_codec, clip.audio_codec) == codecs
    assert np.allclose(times_shown(clip.path), TICKS)
    assert beep_seconds(clip.path) == pytest.approx(2.0, abs=0.03)


def test_an_ffmpeg_that_can_write_no_preview_says_so(without_encoders, clock_clip, tmp_path):
    without_encoders("lib*264|libvpx*")
    with pytest.raises(UserError, match="lacks libx264 and libvpx"):
        preview.write_preview(clock_clip, tmp_path / "preview.mp4")


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), "bt709"), ((160, 120), "bt601")])
def test_the_preview_has_the_clips_colours(size, matrix, tmp_path):
    coding = f"-vf scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown"
    preview.write_preview(write_flat_colour(tmp_path / "a.mp4", [30, 150, 60], size, coding), tmp_path / "b.mp4")
    assert next(read_frames(probe(tmp_path / "b.mp4"), 25))[128, 128].tolist() == pytest.approx([30, 150, 60], abs=5)
