"""Colours are those that a player shows, whatever the file leaves untagged."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.data.features import Windowing
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.decoding import decord_frames, read_frames
from pipeline.extractors.video.probe import probe
from tests.media import ffmpeg, write_flat_colour

GREEN = [30, 150, 60]
HD = (1280, 720)


def coded_as(matrix):
    return f"-vf scale=out_color_matrix={matrix},format=yuv420p,setparams=colorspace=unknown "


def colour_shown(path):
    return next(read_frames(probe(path), 25))[128, 128].tolist()


@pytest.mark.parametrize(
    ("name", "size", "coding"),
    [
        ("hd.mp4", HD, coded_as("bt709")),
        ("hd.ts", HD, coded_as("bt709") + "-c:v mpeg2video -q:v 2"),
        ("upright.mp4", (720, 1280), coded_as("bt709")),
        ("wide.mp4", (1280, 544), coded_as("bt709")),
        ("pal.mp4", (720, 576), coded_as("bt601")),
        ("tagged-601.mp4", HD, coded_as("bt601") + "-colorspace smpte170m"),
        ("jpeg.avi", HD, "-c:v mjpeg -q:v 2"),
        ("vp8.webm", HD, coded_as("bt601") + "-c:v libvpx -deadline realtime -crf 4 -b:v 9M"),
        ("rgb.mov", HD, "-c:v png"),
    ],
)
def test_untagged_hd_is_bt709_and_the_rest_keeps_its_colours(name, size, coding, tmp_path):
    assert colour_shown(write_flat_colour(tmp_path / name, GREEN, size, coding)) == pytest.approx(GREEN, abs=4)


def test_untagged_hd_gives_its_tagged_twins_frames_by_decord_and_by_ffmpeg(tmp_path):
    moving = "-f lavfi -i testsrc2=s=128x592:r=30:d=8,setparams=colorspace=unknown -g 50 -preset veryfast"
    clip = probe(ffmpeg(moving, tmp_path / "untagged.mp4"))
    twin = ffmpeg("-i {base} -c copy -colorspace bt709", tmp_path / "tagged.mkv", base=clip.path)
    wanted = np.stack(list(read_frames(probe(twin), 2))).astype(int)
    assert clip.untagged_hd and not probe(twin).untagged_hd
    for frames in (
        decord_frames(clip, clip.decord_keyframes, 16, 2),
        read_frames(replace(clip, decord_keyframes=None), 2),
    ):
        assert np.abs(np.stack(list(frames)) - wanted).mean(axis=(1, 2, 3)).max() < 0.1


def test_decoder_version_1_still_takes_untagged_hd_for_bt601(tmp_path):
    clip = probe(write_flat_colour(tmp_path / "hd.mp4", GREEN, HD, coded_as("bt601")))
    former, now = (next(sliding_windows(clip, Windowing(decoder_version=v))).frames[0][128, 128] for v in (1, 2))
    assert former.tolist() == pytest.approx(GREEN, abs=4)
    assert now[1] < GREEN[1] - 10


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
@pytest.mark.parametrize(
    ("size", "matrix", "primaries"),
    [
        ((960, 720), "bt2020nc", "bt2020"),  # 683 x 512 once it is scaled
        ((720, 960), "bt2020nc", "bt2020"),
        ((160, 120), "unknown", "bt2020"),
        ((160, 120), "bt2020nc", "unknown"),
        (HD, "unknown", "unknown"),
    ],
)
def test_hdr_of_any_shape_is_tone_mapped_with_only_its_transfer_tagged(transfer, size, matrix, primaries, tmp_path):
    coding = (
        f"-vf format=gbrp,zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le,"
        f"setparams=colorspace={matrix}:color_primaries={primaries} -preset ultrafast -qp 4 "
        f"-color_trc {transfer} -colorspace {matrix} -color_primaries {primaries}"
    )
    assert colour_shown(write_flat_colour(tmp_path / "hdr.mp4", GREEN, size, coding)) == pytest.approx(GREEN, abs=5)
