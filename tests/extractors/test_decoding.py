"""Frames and sound are what a player shows and plays at that time."""

import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from pipeline.data.features import Windowing
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.decoding import decord_frames, read_frames
from pipeline.extractors.video.probe import VideoError, probe
from pipeline.extractors.video.windows import SAMPLE_RATE
from tests.extractors.playing import TICKS, beep_seconds, sound_of, times_shown
from tests.media import BEEP_AMPLITUDE, ffmpeg, is_upright, time_shown, write_clock_clip

SAME_AS_THE_CLEAN_CLIP = {
    "copy.mp4": "-c copy",
    "av1.mp4": "-c:v libsvtav1 -preset 12 -c:a copy",
    "hevc-10-bit.mp4": "-c:v libx265 -x265-params log-level=none -pix_fmt yuv420p10le -c:a copy",
    "open-gop.mp4": "-c:v libx264 -x264-params open-gop=1:keyint=20:scenecut=0 -c:a copy",
    "vp9.webm": "-c:v libvpx-vp9 -deadline realtime",
    "pcm.mov": "-c:v copy -c:a pcm_s16le",
    "copy.mkv": "-c copy",
    "mp3.avi": "-c:v mpeg4 -q:v 2 -c:a libmp3lame",
    "h264.avi": "-c:v libx264 -c:a pcm_s16le",
    "fragmented.mp4": "-c copy -movflags frag_keyframe+empty_moov",
    "copy.ts": "-c copy",
    "interlaced.mts": "-c:v libx264 -flags +ildct+ilme -top 1 -c:a ac3 -f mpegts",
    "mpeg2.mpg": "-c:v mpeg2video -q:v 2",
    "windows.wmv": "-q:v 2",
    "copy.flv": "-c copy",
    "editor.mov": "-c:v prores_ks -profile:v 4 -pix_fmt yuva444p10le -timecode 01:00:00:00 -c:a pcm_s24le",
    "broadcast.mxf": "-q:v 2 -ar 48000",
    "browser-recording.webm": "-c:v libvpx -deadline realtime -b:v 1M -live 1",
    "starts-at-an-hour.mkv": "-c copy -output_ts_offset 3600",
    "wall-clock.mkv": "-c copy -output_ts_offset 1700000000",
    "nine-channels.mkv": "-c:v copy -filter_complex [0:a]asplit=9,amerge=9 -c:a pcm_s16le",
    "clock-wraps.ts": "-c copy -output_ts_offset 95440",
    "second-track-is-default.mkv": "-f lavfi -i sine=d=4 -map 0:v -map 1:a -map 0:a -c:v copy "
    "-disposition:a:0 0 -disposition:a:1 default",
    "stereo-48k.mp4": "-c:v copy -af pan=stereo|c0=c0|c1=c0 -ar 48000",
    "8k.mp4": "-c:v copy -ar 8000",
    "non-square-pixels.mp4": "-vf scale=iw/2:ih,setsar=2 -c:a copy",
    "odd-size.mp4": "-vf scale=161:121,setsar=1 -pix_fmt yuv444p -c:a copy",
    "-a b:é.v1.MP4": "-c copy -f mp4",
}


@pytest.mark.parametrize("name", SAME_AS_THE_CLEAN_CLIP)
def test_other_codecs_containers_and_names_give_the_same_frames_and_sound(name, clock_clip, tmp_path):
    path = ffmpeg("-i {base} " + SAME_AS_THE_CLEAN_CLIP[name], tmp_path / name, base=clock_clip)
    frames = list(read_frames(probe(path), 25))
    # AVI has no timestamps, and ffmpeg writes an encoder's delay into it as extra time on the first frame.
    slack = 2 if name.endswith(".avi") else 0
    assert abs(len(frames) - 100) <= slack
    assert np.allclose([time_shown(frame) for frame in frames[:100]], TICKS, atol=slack / 25 + 1e-6)
    assert frames[0].shape == (256, 341, 3)
    assert is_upright(frames[0])
    assert beep_seconds(path) == pytest.approx(2.0, abs=0.085)
    assert sound_of(path).std() == pytest.approx(BEEP_AMPLITUDE * np.sqrt(0.5 * 0.2 / 4), rel=0.1)


TO_HDR = "zscale=tin=bt709:pin=bt709:t={0}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
COLOUR_CODINGS = {
    "bt601": "-vf scale=out_color_matrix=bt601,format=yuv420p",
    "bt709": "-vf scale=out_color_matrix=bt709,format=yuv420p -colorspace bt709",
    "full range": "-vf scale=out_color_matrix=bt709:out_range=pc,format=yuv420p -colorspace bt709 -color_range pc",
} | {
    name: f"-vf format=gbrp,{TO_HDR.format(name)} -color_trc {name} -color_primaries bt2020 -colorspace bt2020nc"
    for name in ("smpte2084", "arib-std-b67")
}


@pytest.mark.parametrize("coding", COLOUR_CODINGS)
def test_any_colour_coding_gives_the_colour_that_a_player_shows(coding, tmp_path):
    colour = np.uint8([30, 150, 60])
    source = "-f rawvideo -pix_fmt rgb24 -s 160x120 -i pipe: "
    path = ffmpeg(source + COLOUR_CODINGS[coding], tmp_path / "green.mp4", stdin=colour.tobytes() * 160 * 120 * 3)
    for frame in read_frames(probe(path), 25):
        assert frame[128, 128].tolist() == pytest.approx(colour.tolist(), abs=5)


def test_an_ordinary_file_is_read_by_decord_and_ffmpeg_agrees(tmp_path):
    clip = probe(write_clock_clip(tmp_path / "long.mp4", seconds=10, fps=30))
    by_decord = np.stack(list(decord_frames(clip, clip.decord_keyframes, 250, 25))).astype(int)
    by_ffmpeg = np.stack(list(read_frames(replace(clip, decord_keyframes=None), 25)))
    assert np.abs(by_decord - by_ffmpeg).mean(axis=(1, 2, 3)).max() < 1


def test_trimmed_mp4_skips_hidden_lead_in_frames(clock_clip, tmp_path):
    path = ffmpeg("-ss 1.32 -i {base} -c copy", tmp_path / "trimmed.mp4", base=clock_clip)
    assert np.allclose(times_shown(path), TICKS[33:])
    assert beep_seconds(path) == pytest.approx(2.0 - 1.32, abs=0.01)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_frame_rate_is_sampled_by_timestamp(suffix, clock_clip, tmp_path):
    thinned = "-i {base} -vf \"select='lt(t,2)+not(mod(n,5))'\" -fps_mode vfr -c:v libx264"
    shown = times_shown(ffmpeg(thinned, tmp_path / f"vfr.{suffix}", base=clock_clip))
    expected = np.where(TICKS < 2, TICKS, np.arange(100) // 5 / 5)
    assert len(shown) >= 96
    assert np.allclose(shown, expected[: len(shown)])


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
@pytest.mark.parametrize("fps", [6, 29.97, 60])
def test_any_frame_rate_gives_the_same_seconds(fps, suffix, tmp_path):
    shown = times_shown(write_clock_clip(tmp_path / f"clip.{suffix}", fps=fps))[:100]
    assert (shown <= TICKS + 0.01).all()
    assert (shown > TICKS - 1 / fps - 0.01).all()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_late_sound_is_heard_late(suffix, clock_clip, tmp_path):
    late = "-i {base} -itsoffset 1 -i {base} -map 0:v -map 1:a -c copy"
    path = ffmpeg(late, tmp_path / f"late.{suffix}", base=clock_clip)
    assert beep_seconds(path) == pytest.approx(3.0, abs=0.03)
    assert np.allclose(times_shown(path)[:100], TICKS)


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_a_change_of_picture_size_and_sound_format_midway_keeps_the_clock(suffix, clock_clip, tmp_path):
    parts = ["-t 1.2 -ar 48000", "-ss 1.2 -s 320x240 -ar 32000 -output_ts_offset 1.2"]
    same = "-i {base} -c:v libx264 -bf 0 -c:a ac3 -avoid_negative_ts disabled "
    joined = b"".join(ffmpeg(same + part, tmp_path / "part.ts", base=clock_clip).read_bytes() for part in parts)
    path = ffmpeg("-i pipe: -c copy", tmp_path / f"call.{suffix}", stdin=joined)
    assert np.allclose(times_shown(path)[:100], TICKS)
    assert beep_seconds(path) == pytest.approx(2.0, abs=0.03)


@pytest.mark.parametrize("suffix", ["ts", "avi"])
def test_a_frame_that_is_held_until_the_size_changes_is_shown(suffix, clock_clip, tmp_path):
    parts = ["-t 0.44", "-ss 3 -s 320x240 -output_ts_offset 3"]
    same = "-i {base} -an -c:v libx264 -bf 0 "
    joined = b"".join(ffmpeg(same + part, tmp_path / "part.ts", base=clock_clip).read_bytes() for part in parts)
    path = ffmpeg("-i pipe: -c copy", tmp_path / f"held.{suffix}", stdin=joined)
    assert np.allclose(times_shown(path), np.where(TICKS < 3, np.minimum(TICKS, 0.4), TICKS))


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
@pytest.mark.parametrize(("fps", "wanted"), [(1, [0, 0.48, 1.48, 2.48, 3.48]), (0.2, [0])])
def test_a_picture_that_starts_late_opens_with_its_first_frame(fps, wanted, suffix, clock_clip, tmp_path):
    late = "-itsoffset 0.47 -i {base} -i {base} -map 0:v -map 1:a -c copy"
    clip = probe(ffmpeg(late, tmp_path / f"late.{suffix}", base=clock_clip))
    assert [time_shown(frame) for frame in read_frames(clip, fps)] == wanted


@pytest.mark.parametrize("source", ["s=64x48:r=1:d=3600 -g 50", "s=3840x2160:r=25:d=1.2"])
def test_an_hour_or_4k_is_never_in_memory_whole(source, tmp_path):
    size, _, options = source.partition(" ")
    make = f"-f lavfi -i color={size} -f lavfi -i anullsrc=r=8000:cl=mono -shortest -c:a pcm_u8 -preset ultrafast "
    clip = probe(ffmpeg(make + options, tmp_path / "large.mkv"))
    tracemalloc.start()
    for window in sliding_windows(clip, Windowing()):
        window.sound.samples(round(window.start_seconds * SAMPLE_RATE), SAMPLE_RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert window.end_seconds == clip.duration_seconds
    assert peak < 100e6  # their frames are over 700 MB


def test_a_gap_in_the_sound_is_silence(clock_clip, tmp_path):
    gap = "-i {base} -c:v copy -af \"aselect='not(between(t,0.5,1.5))'\" -c:a libopus"
    assert beep_seconds(ffmpeg(gap, tmp_path / "gap.mkv", base=clock_clip)) == pytest.approx(2.0, abs=0.03)


def test_frames_after_a_damaged_stretch_keep_their_times(clock_clip, tmp_path):
    path = ffmpeg("-i {base} -g 10 -an", tmp_path / "hole.mp4", base=clock_clip)
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 3 + 1500] = bytes(1500)
    path.write_bytes(content)
    assert np.allclose(times_shown(path)[70:], TICKS[70:])


def test_missing_sound_is_silence(clock_clip, tmp_path):
    mute = ffmpeg("-i {base} -an -c copy", tmp_path / "mute.mp4", base=clock_clip)
    assert (probe(mute).sound_seconds, np.abs(sound_of(mute)).max()) == (0, 0)
    short = ffmpeg("-i {base} -f lavfi -i sine=d=1 -map 0:v -map 1:a -c:v copy", tmp_path / "a.mp4", base=clock_clip)
    assert probe(short).sound_seconds == pytest.approx(1, abs=0.05)
    assert sound_of(short)[:SAMPLE_RATE].any()
    assert not sound_of(short)[int(1.1 * SAMPLE_RATE) :].any()


@pytest.mark.parametrize(("stored", "degrees"), [("transpose=clock", 90), ("hflip,vflip", 180), ("transpose=2", 270)])
def test_a_phones_rotation_is_applied(stored, degrees, clock_clip, tmp_path):
    turned = ffmpeg(f"-i {{base}} -vf {stored}", tmp_path / "turned.mp4", base=clock_clip)
    try:
        path = ffmpeg(f"-display_rotation {degrees} -i {{base}} -c copy", tmp_path / "phone.mp4", base=turned)
    except subprocess.CalledProcessError:  # before ffmpeg 6
        path = ffmpeg(f"-i {{base}} -c copy -metadata:s:v rotate={degrees}", tmp_path / "phone.mp4", base=turned)
    frames = list(read_frames(probe(path), 25))
    assert frames[0].shape == (256, 341, 3)
    assert is_upright(frames[0])
    assert np.allclose([time_shown(frame) for frame in frames], TICKS)


@pytest.mark.parametrize(("size", "shape"), [("3840:2160", (256, 455)), ("120:160", (341, 256)), ("40:30", (256, 341))])
def test_any_size_comes_out_with_a_short_side_of_256(size, shape, clock_clip, tmp_path):
    resize = f"-i {{base}} -t 0.2 -vf scale={size},setsar=1 -preset ultrafast"
    frames = list(read_frames(probe(ffmpeg(resize, tmp_path / "sized.mp4", base=clock_clip)), 25))
    assert {frame.shape[:2] for frame in frames} == {shape}
    assert np.allclose([time_shown(frame) for frame in frames], TICKS[:5])


@pytest.mark.parametrize(("frames", "rows"), [(1, 1), (15, 1), (16, 1), (17, 2)])
def test_a_short_clip_repeats_its_last_frame(frames, rows, tmp_path):
    windows = list(sliding_windows(probe(write_clock_clip(tmp_path / "short.mp4", frames / 25)), Windowing()))
    shown = [time_shown(frame) for window in windows for frame in window.frames[:-1]]
    assert np.allclose(shown, np.minimum(np.arange(16 * rows), frames - 1) / 25)


@pytest.mark.parametrize("stride", [4, 16, 40])
def test_each_window_holds_the_frames_of_its_own_seconds(stride, clock_clip):
    for window in sliding_windows(probe(clock_clip), Windowing(stride=stride)):
        wanted = np.minimum(window.start_seconds + np.arange(17) / 25, 3.96)
        assert np.allclose([time_shown(frame) for frame in window.frames], wanted)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", "-c copy -movflags +faststart"),
        ("b.mp4", "-c copy"),
        ("a.mkv", "-c copy"),
        ("a.avi", "-c:v mpeg4"),
        ("a.flv", "-c copy"),
        ("a.wmv", "-q:v 2"),
    ],
)
def test_a_cut_off_download_is_refused_as_damaged(name, options, clock_clip, tmp_path):
    path = ffmpeg("-i {base} " + options, tmp_path / name, base=clock_clip)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(VideoError, match="damaged"):
        probe(path)


def test_a_download_whose_end_is_still_zeros_is_refused_as_damaged(clock_clip, tmp_path):
    path = ffmpeg("-i {base} -an -g 1 -movflags +faststart", tmp_path / "zeros.mp4", base=clock_clip)
    kept = path.stat().st_size * 85 // 100
    path.write_bytes(path.read_bytes()[:kept].ljust(path.stat().st_size, b"\0"))
    with pytest.raises(VideoError, match="damaged"):
        times_shown(path)


def test_a_camcorders_dv_file_is_read(clock_clip, tmp_path):
    path = ffmpeg("-i {base} -target pal-dv -aspect 4:3", tmp_path / "tape.dv", base=clock_clip)
    assert np.allclose(times_shown(path), TICKS)
    assert beep_seconds(path) == pytest.approx(2.0, abs=0.03)


def test_what_is_not_a_video_is_refused_with_the_cause(clock_clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 50)
    ffmpeg("-i {base} -vn -c copy", tmp_path / "sound.mp4", base=clock_clip)
    ffmpeg("-i {base} -t 0.1 -vf scale=1000:20,setsar=1", tmp_path / "strip.mp4", base=clock_clip)
    for name, cause in {"empty": "empty", "text": "not a video", "sound": "only sound", "strip": "limit"}.items():
        with pytest.raises(VideoError, match=cause):
            probe(tmp_path / f"{name}.mp4")


@pytest.mark.parametrize(
    "listing",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_refused(listing, clock_clip, tmp_path):
    ffmpeg("-i {base} -c copy", tmp_path / "other.ts", base=clock_clip)
    (tmp_path / "list.mp4").write_text(listing)
    with pytest.raises(VideoError, match="not a video"):
        probe(tmp_path / "list.mp4")
