"""How a picture's numbers become the colours that a player shows."""

import re
from typing import Any

_HDR_TRANSFERS = ("smpte2084", "arib-std-b67")  # PQ, and the HLG of phones
_HDR_WHITE_NITS, _HDR_PEAK_NITS = 203, 1000  # ITU-R BT.2408's reference white and display
_HAS_NO_MATRIX = re.compile("rgb|bgr|gbr|pal|gray|mono|^ya")  # pixel formats
_ALWAYS_BT601 = ("mjpeg", "vp8")  # by their specifications


def hdr_tags(video: dict[str, Any]) -> dict[str, str]:
    """Empty unless it is HDR. What the file leaves untagged is taken as BT.2020, like nearly all HDR."""
    if video.get("color_transfer") not in _HDR_TRANSFERS:
        return {}
    tags = {"color_trc": video["color_transfer"], "color_primaries": _tag(video, "color_primaries") or "bt2020"}
    return tags | ({"colorspace": "bt2020nc"} if _lacks_matrix(video) else {})


def is_untagged_hd(video: dict[str, Any]) -> bool:
    """ffmpeg and decord take any untagged picture for BT.601. Players take HD for BT.709; these are mpv's limits."""
    is_hd = video.get("width", 0) >= 1280 or video.get("height", 0) > 576
    return is_hd and _lacks_matrix(video) and video.get("codec_name") not in _ALWAYS_BT601 and not hdr_tags(video)


def tone_mapped(stream: Any) -> Any:
    """HDR as an ordinary screen shows it. Read as it is, it would be pale and grey. Both sides must be even."""
    return (
        stream.filter("zscale", transfer="linear", npl=_HDR_WHITE_NITS)
        .filter("format", "gbrpf32le")
        .filter("zscale", primaries="bt709")
        .filter("tonemap", "mobius", desat=0, peak=_HDR_PEAK_NITS / _HDR_WHITE_NITS)
        .filter("zscale", transfer="bt709")
        .filter("format", "gbrp")
    )


def _lacks_matrix(video: dict[str, Any]) -> bool:
    return not _tag(video, "color_space") and not _HAS_NO_MATRIX.search(video.get("pix_fmt", ""))


def _tag(video: dict[str, Any], name: str) -> str | None:
    return None if video.get(name) in ("unknown", "reserved") else video.get(name)
