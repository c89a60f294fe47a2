"""Timed lines as SubRip, WebVTT or JSON."""

import html
from collections.abc import Sequence
from typing import Literal

from pipeline.data.files import json_bytes
from pipeline.data.texts import Line

SubtitleFormat = Literal["srt", "vtt"]


def lines_file(lines: Sequence[Line], form: SubtitleFormat | Literal["json"]) -> bytes:
    if form == "json":
        return json_bytes([line.model_dump() for line in lines])
    cues = ["WEBVTT\n"] if form == "vtt" else []
    for number, line in enumerate((line for line in lines if line.text.strip()), start=1):
        start, end = (_timestamp(seconds, form) for seconds in (line.start_seconds, line.end_seconds))
        text = " ".join(line.text.split())  # a blank line would end the cue
        # SubRip has no escapes. A zero-width space keeps a player from taking the text for a tag or a time.
        text = html.escape(text, quote=False) if form == "vtt" else text.replace("<", "<\u200b").replace("{", "{\u200b")
        cues.append(f"{number}\n{start} --> {end}\n" + text.replace("-->", "--\u200b>") + "\n")
    return "\n".join(cues).encode()


def _timestamp(seconds: float, form: SubtitleFormat) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    mark = "." if form == "vtt" else ","
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{mark}{milliseconds % 1000:03}"
