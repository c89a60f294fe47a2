"""The picture and the sound belong together, have content and can be decoded."""

import numpy as np
import pytest

from pipeline.extractors.video.probe import VideoError, probe
from tests.extractors.playing import TICKS, beep_seconds, sound_of, times_shown
from tests.media import BEEP_AMPLITUDE, ffmpeg, write_with_cover_track

TONE = "-f lavfi -i sine=d=4,volume=4"  # as loud as the beep, from the start


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
@pytest.mark.parametrize("default", ["0", "default"])
def test_a_cover_picture_is_not_the_video(suffix, default, clock_clip, tmp_path):
    assert np.allclose(times_shown(write_with_cover_track(tmp_path / f"a.{suffix}", clock_clip, default)), TICKS)


@pytest.mark.parametrize(
    ("name", "first_sound"),
    [
        ("no-packets.ts", f"{TONE} -filter:a:0 aselect=0 -c:a mp2"),
        ("no-packets.mkv", f"{TONE} -filter:a:0 aselect=0"),
        ("a-few-packets.mkv", f"{TONE} -filter:a:0 atrim=end=0.1"),
        ("silent.mp4", "-f lavfi -i anullsrc=d=4"),
        ("described.ts", f"{TONE} -disposition:a:0 visual_impaired -metadata:s:a language=eng"),
    ],
)
def test_the_sound_with_content_is_taken(name, first_sound, clock_clip, tmp_path):
    both = f"-i {{base}} {first_sound} -map 0:v -map 1 -map 0:a -c:v copy -disposition:a:1 0"
    path = ffmpeg(both, tmp_path / name, base=clock_clip)
    assert beep_seconds(path) == pytest.approx(2.0, abs=0.05)


def test_tracks_that_cannot_be_decoded_are_passed_over(clock_clip, tmp_path):
    two_of_each = f"{TONE} -f lavfi -i color=d=4 -i {{base}} -map 1 -map 0 -map 2 -c copy -c:v:0 mpeg4 -c:a:0 ac3"
    path = ffmpeg(f"{two_of_each} -disposition:2 0 -disposition:3 0", tmp_path / "a.mkv", base=clock_clip)
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_NEW").replace(b"V_MPEG4/ISO/ASP", b"V_MPEG9/ISO/NEW"))
    assert np.allclose(times_shown(path), TICKS)
    assert beep_seconds(path) == pytest.approx(2.0, abs=0.05)


def test_a_broadcast_gives_the_sound_of_the_channel_that_is_seen(clock_clip, tmp_path):
    streams = f"{TONE} -i {{base}} -map 0 -map 1 -c:v copy"
    with_radio = ffmpeg(f"{streams} -program st=0 -program st=1:st=2", tmp_path / "a.ts", base=clock_clip)
    assert beep_seconds(with_radio) == pytest.approx(2.0, abs=0.05)
    mute_channel = ffmpeg(f"{streams} -program st=0:st=2 -program st=1", tmp_path / "b.ts", base=clock_clip)
    assert probe(mute_channel).audio_stream is None


@pytest.mark.parametrize("right", ["-1*c0", "-0.8*c0"])
def test_stereo_with_one_channel_inverted_does_not_cancel(right, clock_clip, tmp_path):
    path = ffmpeg(f"-i {{base}} -c:v copy -af pan=stereo|c0=c0|c1={right}", tmp_path / "a.mp4", base=clock_clip)
    assert beep_seconds(path) == pytest.approx(2.0, abs=0.01)
    assert sound_of(path).std() == pytest.approx(sound_of(clock_clip).std(), rel=0.15)


def test_ordinary_stereo_is_the_mean_of_its_channels(clock_clip, tmp_path):
    apart = f"-i {{base}} {TONE} -filter_complex [0:a][1]join -c:v copy -c:a pcm_s16le"
    path = ffmpeg(apart, tmp_path / "a.mov", base=clock_clip)
    mean = ffmpeg("-i {base} -c:v copy -af pan=mono|c0=.5*c0+.5*c1 -c:a pcm_f32le", tmp_path / "b.mov", base=path)
    assert np.abs(sound_of(path) - sound_of(mean)).max() < 1e-4


def test_a_mono_stretch_of_a_stereo_recording_keeps_its_level(clock_clip, tmp_path):
    parts = ["-t 1.2 -ac 2", "-ss 1.2 -output_ts_offset 1.2"]
    same = "-i {base} -c:v libx264 -bf 0 -c:a ac3 -avoid_negative_ts disabled "
    path = tmp_path / "joined.ts"
    path.write_bytes(b"".join(ffmpeg(same + part, tmp_path / "a.ts", base=clock_clip).read_bytes() for part in parts))
    assert np.abs(sound_of(path)).max() == pytest.approx(BEEP_AMPLITUDE, rel=0.1)


def test_a_brief_sound_is_taken_before_a_silent_one_of_full_length(clock_clip, tmp_path):
    both = "-i {base} -f lavfi -i anullsrc=d=4 -f lavfi -i sine=d=1 -map 0:v -map 1 -map 2 -c:v copy"
    assert probe(ffmpeg(both, tmp_path / "a.mkv", base=clock_clip)).audio_stream == 2


@pytest.mark.parametrize("layout", ["5.1", "quad"])
def test_surround_sound_with_an_inverted_channel_does_not_cancel(layout, clock_clip, tmp_path):
    def sound(sign):
        arguments = f"-i {{base}} -af 'pan={layout}|FL=0.9*c0|FR={0.9 * sign}*c0' -c:v copy -c:a flac"
        return sound_of(ffmpeg(arguments, tmp_path / f"{sign}.mkv", base=clock_clip))

    assert np.abs(sound(1)).max() > BEEP_AMPLITUDE / 5
    assert np.linalg.norm(sound(-1) - sound(1)) < 0.02 * np.linalg.norm(sound(1))


def test_a_broadcast_that_ends_in_mono_keeps_its_out_of_phase_stereo(tmp_path):
    source = "-f lavfi -i color=s=64x48:d={0} -f lavfi -i sine=d={0} -c:a mp2"
    stereo = ffmpeg(f"{source.format(7)} -af 'pan=stereo|c0=c0|c1=-1*c0'", tmp_path / "a.ts")
    mono = ffmpeg(f"{source.format(1)} -output_ts_offset 7", tmp_path / "b.ts")
    (tmp_path / "joined.ts").write_bytes(stereo.read_bytes() + mono.read_bytes())
    assert np.abs(sound_of(tmp_path / "joined.ts")[16_000:64_000]).max() > 0.05


def test_a_long_subtitle_does_not_hide_that_half_of_a_file_is_zeros(clock_clip, tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:04,000\nhello\n")
    path = ffmpeg("-i {base} -i {text} -c copy", tmp_path / "a.mkv", base=clock_clip, text=tmp_path / "a.srt")
    assert probe(path).duration_seconds == pytest.approx(4, abs=0.1)
    half = path.read_bytes()[: path.stat().st_size // 2]
    path.write_bytes(half + bytes(len(half)))
    with pytest.raises(VideoError, match="ends early"):
        probe(path)
