"""What a file holds and when a player shows it, from ffprobe. Nothing is decoded here."""

import math
import re
import subprocess
import tempfile
from array import array
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np

from data.errors import UserError

MAX_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO = 16
MAX_HOURS = 24
# Only containers that hold their own media. A playlist would make ffmpeg open what it lists.
INPUT_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv",
}
# Encoders pad sound by a few hundredths of a second at both ends; that does not lengthen the clip.
_PADDING_SECONDS = 0.25
_MAX_DECORD_KEYFRAME_GAP = 400
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_CUT_OFF = "it is damaged: the file ends early, like an unfinished download. Copy it again"


class VideoError(UserError):
    """One video cannot be read. The others go on."""


@dataclass(frozen=True)
class Probe:
    path: Path
    video_stream: int
    audio_stream: int | None
    channels: int
    width: int  # as displayed: upright, with square pixels
    height: int
    interlaced: bool
    hdr: bool
    origin_seconds: float  # the file's timestamp at which the clip's clock reads zero
    duration_seconds: float
    sound_seconds: float  # where the sound ends; 0 if there is none
    frame_seconds: np.ndarray  # when each source frame appears, ascending
    has_timestamps: bool  # AVI stores only the order of decoding
    decord_keyframes: np.ndarray | None  # None if decord would misread the file


@dataclass
class _Packets:
    """The video's packets in decoding order, and the span of the sound's."""

    seconds: array = field(default_factory=lambda: array("d"))
    keyframes: list[int] = field(default_factory=list)
    end_seconds: float = -math.inf
    hidden: int = 0
    has_timestamps: bool = True
    sound_start_seconds: float = math.inf
    sound_end_seconds: float = -math.inf


def probe(path: Path) -> Probe:
    header = _header(path)
    video, audio = _played(header, "video"), _played(header, "audio")
    if video is None:
        raise VideoError("it has no picture, only sound" if audio else "it is not a video: it has no picture")
    width, height = _display_size(video)
    container = header["format"]["format_name"].split(",")[0]
    if container == "asf" and path.stat().st_size < _declared_asf_bytes(path):
        raise VideoError(_CUT_OFF)
    packets = _read_packets(path, video["index"], audio["index"] if audio else None)
    _check_timeline(packets, container, header, video)

    frame_seconds = np.sort(packets.seconds)
    last_shown = np.median(np.diff(frame_seconds)) if len(frame_seconds) > 1 else 0.04
    start = frame_seconds[0]
    end = packets.end_seconds if packets.end_seconds > frame_seconds[-1] else frame_seconds[-1] + last_shown
    if packets.sound_start_seconds < start - _PADDING_SECONDS:
        start = packets.sound_start_seconds
    # A player holds the last frame while the sound goes on, or for as long as an MP4 says.
    held = float(video.get("start_time", 0)) + float(video.get("duration", 0)) if container == "mov" else end
    if max(held, packets.sound_end_seconds) > end + _PADDING_SECONDS:
        end = max(held, packets.sound_end_seconds)
    if end - start > MAX_HOURS * 3600:
        raise VideoError(f"it lasts {(end - start) / 3600:.0f} hours, and the limit is {MAX_HOURS}. Split it")
    interlaced = video.get("field_order") in ("tt", "bb", "tb", "bt")
    hdr = video.get("color_transfer") in ("smpte2084", "arib-std-b67")  # PQ, and the HLG of phones
    plain = (
        container in ("mov", "matroska", "avi") and not (interlaced or hdr) and _decord_agrees(header, video, packets)
    )
    return Probe(
        path=path,
        video_stream=video["index"],
        audio_stream=audio["index"] if audio and math.isfinite(packets.sound_end_seconds) else None,
        channels=audio.get("channels", 0) if audio else 0,
        width=width,
        height=height,
        interlaced=interlaced,
        hdr=hdr,
        origin_seconds=float(start),
        duration_seconds=round(float(end - start), 6),
        sound_seconds=round(max(0.0, float(packets.sound_end_seconds - start)), 6),
        frame_seconds=frame_seconds - start,
        has_timestamps=packets.has_timestamps,
        decord_keyframes=np.array(packets.keyframes) if plain else None,
    )


def _header(path: Path) -> dict[str, Any]:
    if path.stat().st_size == 0:
        raise VideoError("it is empty")
    try:
        return dict(ffmpeg.probe(f"file:{path}", v="error", **INPUT_OPTIONS))
    except ffmpeg.Error as error:
        log = error.stderr.decode(errors="replace")
        if refused := re.search(r"\[(\w+) @ \w+\] Format not on whitelist", log):
            raise VideoError(f"it is not a video in a container that is read: its format is {refused[1]}") from error
        with path.open("rb") as file:
            if file.read(8)[4:] == b"ftyp":
                raise VideoError(_CUT_OFF) from error
        raise VideoError("it is not a video, or not in a form that ffmpeg knows") from error


def _declared_asf_bytes(path: Path) -> int:
    """ffprobe does not report it, and makes up a duration to fit a short file. A live recording declares 0."""
    with path.open("rb") as file:
        properties = file.read(1 << 20).partition(_ASF_FILE_PROPERTIES)[2]
    return int.from_bytes(properties[24:32], "little")


def _played(header: dict[str, Any], kind: str) -> dict[str, Any] | None:
    """The stream that a player picks: the default one, else the first. Cover art is not video."""
    streams = [s for s in header["streams"] if s.get("codec_type") == kind and not s["disposition"]["attached_pic"]]
    return max(streams, key=lambda stream: stream["disposition"]["default"], default=None)


def _display_matrix(video: dict[str, Any]) -> dict[str, Any] | None:
    return next((side for side in video.get("side_data_list", []) if "rotation" in side), None)


def _display_size(video: dict[str, Any]) -> tuple[int, int]:
    width, height = video.get("width", 0), video.get("height", 0)
    if not width or not height:
        raise VideoError("it is damaged: its picture has no size")
    if width * height > MAX_PIXELS:
        raise VideoError(f"its picture is {width} x {height}, and the limit is 8192 x 8192. Scale it down")
    across, _, down = video.get("sample_aspect_ratio", "0:1").partition(":")
    width = max(1, round(width * (Fraction(int(across), int(down) or 1) or 1)))
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise VideoError(f"its picture is {width} x {height}, and the limit is {MAX_ASPECT_RATIO} to 1. Crop it")
    matrix = _display_matrix(video)
    return (height, width) if matrix and round(matrix["rotation"]) % 180 == 90 else (width, height)


def _read_packets(path: Path, video_stream: int, audio_stream: int | None) -> _Packets:
    command = ["ffprobe", "-v", "error", "-of", "compact"]
    command += ["-show_entries", "packet=stream_index,pts_time,dts_time,duration_time,flags"]
    command += [word for name, value in INPUT_OPTIONS.items() for word in (f"-{name}", value)]
    packets = _Packets()
    delays: dict[int, float] = {}  # from decoding to showing, by stream
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, f"file:{path}"], stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        for line in process.stdout or ():
            packet = dict(re.findall(r"(\w+)=([-\w.]+)(?=\||$)", line))  # leaves out "N/A"
            stamp = packet.get("pts_time", packet.get("dts_time"))
            if stamp is None:
                continue
            seconds, stream = float(stamp), int(packet["stream_index"])
            if "pts_time" in packet and "dts_time" in packet:
                delays.setdefault(stream, seconds - float(packet["dts_time"]))
            elif "dts_time" in packet:  # an MPEG program stream says only now and then when a frame is shown
                seconds += delays.get(stream, 0)
            end_seconds = seconds + float(packet.get("duration_time", 0))
            if stream == audio_stream and "D" not in packet["flags"]:
                packets.sound_start_seconds = min(packets.sound_start_seconds, seconds)
                packets.sound_end_seconds = max(packets.sound_end_seconds, end_seconds)
            elif stream == video_stream:
                # An edit list hides frames, and a recording that starts between keyframes cannot show some.
                if "D" in packet["flags"] or not (packets.keyframes or "K" in packet["flags"]):
                    packets.hidden += 1
                else:
                    packets.seconds.append(seconds)
                    packets.end_seconds = max(packets.end_seconds, end_seconds)
                    packets.has_timestamps &= "pts_time" in packet
                if "K" in packet["flags"]:
                    packets.keyframes.append(len(packets.seconds) - 1)
        process.wait()
        log.seek(0)
        if re.search(rb"partial file|ended prematurely", log.read()):
            raise VideoError(_CUT_OFF)
    return packets


def _check_timeline(packets: _Packets, container: str, header: dict[str, Any], video: dict[str, Any]) -> None:
    if not packets.seconds:
        raise VideoError("it is damaged: it has no frame that can be shown")
    if container == "avi":
        declared_seconds = int(video.get("nb_frames", 0)) * Fraction(video["time_base"])
        if packets.end_seconds < declared_seconds - _PADDING_SECONDS:
            raise VideoError(_CUT_OFF)
    if container == "flv":
        reached_seconds = max(packets.end_seconds, packets.sound_end_seconds)
        if reached_seconds < float(header["format"].get("duration", 0)) - 2 * _PADDING_SECONDS:
            raise VideoError(_CUT_OFF)
    steps = np.diff(packets.seconds)
    if container in ("mpegts", "mpeg") and ((steps < -1) | (steps > 10)).any():
        raise VideoError("its clock jumps, as in joined recordings. Mend it with `ffmpeg -i FILE -c copy new.mkv`")


def _decord_agrees(header: dict[str, Any], video: dict[str, Any], packets: _Packets) -> bool:
    """Decord numbers packets, not shown frames, and is read from keyframe to keyframe."""
    ranks = np.argsort(np.argsort(packets.seconds, kind="stable"))
    return bool(
        packets.has_timestamps
        and not packets.hidden
        and packets.seconds[0] < MAX_HOURS * 3600  # it crashes on a recorder's wall-clock times
        and not _display_matrix(video)  # it knows turns, but not mirrors
        and sum(stream.get("codec_type") == "video" for stream in header["streams"]) == 1
        and (ranks[packets.keyframes] == packets.keyframes).all()  # no frame refers back past a keyframe
        and np.diff([*packets.keyframes, len(ranks)]).max() <= _MAX_DECORD_KEYFRAME_GAP
    )
