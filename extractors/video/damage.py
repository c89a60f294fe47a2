"""Refusing a file that would otherwise pass for a shorter clip, or one with the wrong times."""

from fractions import Fraction

import numpy as np

from pipeline.extractors.video.ffprobe import CUT_OFF, PADDING_SECONDS, MediaFile, MediaStream, VideoError

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MAX_GAP_SECONDS = 10  # ffmpeg takes a longer one for a jump of the clock
# Recorders fill up their last block with zeros. More than this is the unwritten part of a download.
_MAX_ZEROS_SHARE, _MAX_ZEROS_BYTES = 0.05, 4 << 20


def require_whole(media: MediaFile) -> None:
    if "partial file" in media.errors or "ended prematurely" in media.errors or _lacks_its_end(media):
        raise VideoError(CUT_OFF)


def _lacks_its_end(media: MediaFile) -> bool:
    stated_seconds = float(media.header["format"].get("duration", 0))
    falls_short = media.reached_seconds < stated_seconds - 2 * PADDING_SECONDS
    match media.container:
        case "avi":
            return any(_lacks_avi_frames(stream) for stream in media.streams if stream.is_video and stream.seconds)
        case "flv" if stated_seconds:
            return falls_short
        case "matroska" if stated_seconds:  # a whole file may fall short too, by holding its last frame
            reached = max((stream.end_seconds for stream in media.streams), default=0)  # a subtitle may span the loss
            return reached < stated_seconds - 2 * PADDING_SECONDS and (bool(media.errors) or _ends_in_zeros(media))
        case "asf":
            return media.path.stat().st_size < _stated_asf_bytes(media) or (falls_short and _ends_in_zeros(media))
        case "mov" if b"mvex" not in media.first_bytes():  # its index lists every packet, so other zeros are padding
            return _ends_in_zeros(media, may_be_padded=True)
        case "gif":  # a zero ends each frame, and a semicolon the file
            end = media.last_bytes(256)
            return not (end.endswith(b"\0") or b"\0;" in end) or _ends_in_zeros(media)
        case _:
            return _ends_in_zeros(media)


def _lacks_avi_frames(video: MediaStream) -> bool:
    stated_seconds = int(video.header.get("nb_frames", 0)) * Fraction(video.header["time_base"])
    return video.end_seconds < stated_seconds - PADDING_SECONDS


def _stated_asf_bytes(media: MediaFile) -> int:
    """ffprobe does not report it, and makes up a duration to fit a short file. A live recording states 0."""
    return int.from_bytes(media.first_bytes().partition(_ASF_FILE_PROPERTIES)[2][24:32], "little")


def _ends_in_zeros(media: MediaFile, may_be_padded: bool = False) -> bool:
    size = media.path.stat().st_size
    length = min(_MAX_ZEROS_BYTES, 1 + int(size * _MAX_ZEROS_SHARE))
    if media.last_bytes(length) != bytes(length):
        return False
    among_zeros = [stream.codec for stream in media.streams if stream.last_packet_byte >= size - length]
    if not among_zeros:
        return not may_be_padded
    return not all(codec.startswith(("pcm_", "rawvideo")) for codec in among_zeros)  # silence and black are zeros


def require_steady_clock(media: MediaFile, video: MediaStream, audio: MediaStream | None) -> None:
    """MPEG recordings can be joined end to end, each with its own clock."""
    if media.container not in ("mpegts", "mpeg"):
        return
    mend = "`ffmpeg -i FILE -c copy new.mkv`"
    if video.jumps_back:
        raise VideoError(f"its clock jumps back, as in joined recordings. Mend it with {mend}")
    # While the sound runs on, a picture without new frames is only standing still.
    seconds = np.sort(np.concatenate([video.seconds, audio.seconds if audio else []]))
    during = (seconds[1:] > min(video.seconds)) & (seconds[:-1] < max(video.seconds))
    if len(gaps := np.flatnonzero((np.diff(seconds) > _MAX_GAP_SECONDS) & during)):
        start, end = seconds[gaps[0] : gaps[0] + 2] - seconds[0]
        raise VideoError(
            f"its clock jumps from {start:.0f} s to {end:.0f} s with no picture or sound between. If recordings were "
            f"joined, close the gap with {mend}; if the picture stands still, keep it with "
            "`ffmpeg -copyts -i FILE -c copy new.mkv`"
        )
