"""The benchmark's videos, cut together from real clips and sounds. Each is made once."""

import subprocess
import tempfile
from pathlib import Path

import ffmpeg

SCENE_CLIP_SECONDS = 12
TEXT_SECONDS = 2
_PLACES = ["x=(w-tw)/2:y=h-3*th", "x=40:y=40", "x=(w-tw)/2:y=(h-th)/2", "x=40:y=h-4*th", "x=w-tw-40:y=60"]
_STYLES = ["fontcolor=white:box=1:boxcolor=black@0.6:boxborderw=10", "fontcolor=yellow:borderw=3"]
_SIZES = [32, 44, 56]  # pixels, in a picture 720 high


def _write(path, *arguments):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        encoding = ["-c:v", "libx264", "-preset", "ultrafast", "-pix_fmt", "yuv420p", "-g", "50", "-f", "mp4"]
        subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments), *encoding, partial], check=True)
        partial.rename(path)
    return path


def film(path, clips):
    """The clips one after another, with their own sound. A short one starts over, so that each lasts equally long."""
    inputs, filters = [], []
    for index, clip in enumerate(clips):
        inputs += ["-stream_loop", -1, "-t", SCENE_CLIP_SECONDS, "-i", clip]
        has_sound = any(stream["codec_type"] == "audio" for stream in ffmpeg.probe(clip)["streams"])
        filters += [
            f"[{index}:v]fps=25,scale=456:256:force_original_aspect_ratio=decrease,pad=456:256:-1:-1,setsar=1,"
            f"tpad=stop=-1:stop_mode=clone,trim=duration={SCENE_CLIP_SECONDS}[v{index}]",
            f"{f'[{index}:a]anull' if has_sound else 'anullsrc'},aformat=r=16000:cl=mono,apad,"
            f"atrim=duration={SCENE_CLIP_SECONDS}[a{index}]",
        ]
    joined = "".join(f"[v{index}][a{index}]" for index in range(len(clips))) + f"concat=n={len(clips)}:a=1"
    return _write(path, *inputs, "-filter_complex", ";".join([*filters, joined]))


def with_texts(path, video, timed_texts):
    """At 720p and without sound. Each text appears once, in one of several sizes, styles and places."""
    with tempfile.TemporaryDirectory() as folder:
        filters = ["fps=10", "scale=1280:720"]
        for index, (seconds, text) in enumerate(timed_texts):
            (file := Path(folder) / f"{index}.txt").write_text(text)
            look = f"fontsize={_SIZES[index % 3]}:{_STYLES[index % 2]}:{_PLACES[index % 5]}"
            shown = f"gte(t,{seconds})*lt(t,{seconds + TEXT_SECONDS})"
            filters.append(f"drawtext=font=sans:textfile={file}:expansion=none:{look}:enable='{shown}'")
        return _write(path, "-i", video, "-an", "-vf", ",".join(filters))


def with_sound(path, clip, sound):
    return _write(path, "-i", clip, "-i", sound, "-map", "0:v", "-map", "1:a", "-t", 5)


def talk(path, clip, text):
    """A synthetic voice reads the text, over a clip that repeats."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "talk.txt").write_text(text)
        voice = ["-f", "lavfi", "-i", f"flite=textfile={file}:voice=slt"]
        return _write(path, "-stream_loop", -1, "-i", clip, *voice, "-map", "0:v", "-map", "1:a", "-r", 5, "-shortest")
