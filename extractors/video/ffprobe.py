"""A file's header and packets, as ffprobe reports them."""

import json
import math
import re
import subprocess
import tempfile
from array import array
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np

from pipeline.data.errors import UserError
from pipeline.data.ffmpeg_tools import FULLER_BUILD, has_decoder, require_ffmpeg

# Only containers that hold their own media. A playlist would make ffmpeg open what it lists.
INPUT_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,gif",
}
# Encoders pad sound by a few hundredths of a second at both ends; that does not lengthen the clip.
PADDING_SECONDS = 0.25
CUT_OFF = "it is damaged: the file ends early, like an unfinished download. Copy it again"
_PACKET_FIELD = re.compile(r'"(\w+)": "?([-\w.]+)')
# The duration in an MP4 track's header, which has 32 bits in the box's version 0 and 64 in version 1.
_MP4_TRACK_DURATION = re.compile(rb"mdhd(?:\x00.{15}(.{4})|\x01.{23}(.{8}))", re.DOTALL)


class VideoError(UserError):
    """One video cannot be read. The others go on."""


@dataclass
class MediaStream:
    """A picture or a sound in a file, with the packets that a player would use, in decoding order."""

    header: dict[str, Any]
    seconds: array = field(default_factory=lambda: array("d"))  # when each packet starts
    end_seconds: float = -math.inf
    stated_end_seconds: float = -math.inf  # an MP4 may hold its last frame until then
    keyframes: list[int] = field(default_factory=list)
    hidden: int = 0  # packets that are not shown
    smallest_packet_bytes: float = math.inf
    has_timestamps: bool = True  # AVI stores only the order of decoding
    delay_seconds: float | None = None  # from decoding to showing
    decoded_seconds: float = -math.inf  # when the last packet is decoded
    jumps_back: bool = False  # in the times of decoding; those of showing may, around B-frames
    last_packet_byte: int = 0  # where in the file it starts

    @property
    def index(self) -> int:
        return self.header["index"]

    @property
    def is_video(self) -> bool:
        return self.header["codec_type"] == "video"

    @property
    def codec(self) -> str:
        return self.header.get("codec_name") or self.header["codec_tag_string"]

    @property
    def usual_end_seconds(self) -> float:
        """The end, if the last packet lasts as long as most do."""
        seconds = np.sort(self.seconds)
        return float(seconds[-1] + (np.median(np.diff(seconds)) if len(seconds) > 1 else 0.04))

    def add(self, packet: dict[str, str]) -> None:
        stamp = packet.get("pts_time", packet.get("dts_time"))
        if stamp is None:
            return
        seconds, is_keyframe = float(stamp), self.is_video and "K" in packet["flags"]
        if "pts_time" not in packet:  # an MPEG program stream says only now and then when a frame is shown
            seconds += self.delay_seconds or 0
        elif self.delay_seconds is None and "dts_time" in packet:
            self.delay_seconds = seconds - float(packet["dts_time"])
        if "dts_time" in packet:
            self.jumps_back |= float(packet["dts_time"]) < self.decoded_seconds - 1
            self.decoded_seconds = float(packet["dts_time"])
        self.last_packet_byte = int(packet.get("pos", self.last_packet_byte))
        # An edit list hides packets, and a recording that starts between keyframes cannot show some frames.
        if "D" in packet["flags"] or (self.is_video and not (self.keyframes or is_keyframe)):
            self.hidden += 1
        else:
            self.seconds.append(seconds)
            self.end_seconds = max(self.end_seconds, seconds + float(packet.get("duration_time", 0)))
            self.smallest_packet_bytes = min(self.smallest_packet_bytes, int(packet["size"]))
            self.has_timestamps &= "pts_time" in packet
        if is_keyframe:
            self.keyframes.append(len(self.seconds) - 1)


@dataclass
class MediaFile:
    path: Path
    header: dict[str, Any]
    streams: list[MediaStream]  # without cover art
    reached_seconds: float  # by any packet, subtitles too
    errors: str  # what ffprobe said while it read the packets

    @property
    def container(self) -> str:
        return self.header["format"]["format_name"].split(",")[0]

    def first_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(1 << 20)

    def last_bytes(self, count: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - count))
            return file.read()


def read_media(path: Path) -> MediaFile:
    """An MP4 takes one run of ffprobe, which takes longer to start than to read a short clip. The header comes last."""
    command = ["ffprobe", "-v", "error", "-of", "json=compact=1", "-show_format", "-show_streams", "-show_programs"]
    command += ["-show_entries", "packet=codec_type,stream_index,pts_time,dts_time,duration_time,size,pos,flags"]
    command += [word for name, value in INPUT_OPTIONS.items() for word in (f"-{name}", value)]
    found: dict[int, MediaStream] = {}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, f"file:{path}"], stdout=subprocess.PIPE, stderr=log, errors="replace") as process,
    ):
        assert process.stdout
        for line in takewhile(lambda line: not line.startswith('    "programs"'), process.stdout):
            if "stream_index" in (packet := dict(_PACKET_FIELD.findall(line))):
                index = int(packet["stream_index"])
                found[index] = found.get(index) or MediaStream({"codec_type": packet.get("codec_type")})
                found[index].add(packet)
        rest = process.stdout.read()
        if process.wait():  # or the packets so far would pass for the whole clip
            read_header(path)  # which names the cause, if the file is at fault
            raise VideoError("ffprobe crashed on it")
        log.seek(0)
        header, errors = json.loads('{"programs": [' + rest), log.read().decode(errors="replace")
    if not header["format"]["format_name"].startswith("mov"):
        header = read_header(path)  # as it was before the packets, which can change a broadcast's channels
    headers = streams_of(header, "video", "audio")
    streams = [replace(found.get(it["index"], MediaStream({})), header=it) for it in headers]
    media = MediaFile(path, header, streams, max((it.end_seconds for it in found.values()), default=-math.inf), errors)
    if media.container == "mov":
        _settle_mp4_ends(media)
    return media


def read_header(path: Path) -> dict[str, Any]:
    if path.stat().st_size == 0:
        raise VideoError("it is empty")
    try:
        return dict(ffmpeg.probe(f"file:{path}", v="warning", show_programs=None, **INPUT_OPTIONS))
    except ffmpeg.Error as error:
        require_ffmpeg()
        log = error.stderr.decode(errors="replace")
        if not log.strip():
            raise VideoError("ffprobe crashed on it") from error
        if refused := re.search(r"\[(\w+) @ \w+\] Format not on whitelist", log):
            raise VideoError(f"it is not a video in a container that is read: its format is {refused[1]}") from error
        if decoder := re.search(r"\[(\w+) @ \w+\] (.*)\nCould not open codec", log):  # such as a stub of OpenH264
            raise VideoError(
                f"this ffmpeg cannot open its decoder {decoder[1]} ({decoder[2]}). {FULLER_BUILD}, if the file plays"
            ) from error
        with path.open("rb") as file:
            if file.read(8)[4:] == b"ftyp":
                raise VideoError(CUT_OFF) from error
        raise VideoError("it is not a video, or not in a form that ffmpeg knows") from error


def streams_of(header: dict[str, Any], *kinds: str) -> list[dict[str, Any]]:
    return [s for s in header["streams"] if s.get("codec_type") in kinds and not s["disposition"]["attached_pic"]]


def require_decoder(codec: str, what: str) -> None:
    """Call this before blaming a file. It is not asked sooner, because decord has decoders of its own."""
    if not has_decoder(codec):
        raise VideoError(f"its {what} is {codec}, and this ffmpeg has no decoder for that. {FULLER_BUILD}")


def _settle_mp4_ends(media: MediaFile) -> None:
    """A fragmented MP4's header is written before its samples, so its duration may be a guess, or "unknown".

    ffprobe reports that number if it is larger than the samples' own, and stretches the last packet to fit.
    """
    start = media.first_bytes()
    guesses = {int.from_bytes(short or long) for short, long in _MP4_TRACK_DURATION.findall(start)}
    for stream in media.streams:
        if not (b"mvex" in start and stream.header.get("duration_ts") in guesses):
            stream.stated_end_seconds = sum(float(stream.header.get(key, 0)) for key in ("start_time", "duration"))
        elif stream.seconds and stream.end_seconds > stream.usual_end_seconds + PADDING_SECONDS:
            stream.end_seconds = stream.usual_end_seconds
