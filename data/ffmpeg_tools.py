"""Finding the system's ffmpeg, and what this build of it can do."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from pipeline.data.errors import UserError

_INSTALL = "with `sudo apt install ffmpeg` (Debian, Ubuntu) or `brew install ffmpeg` (macOS)."
FULLER_BUILD = "Install a fuller build, such as Debian's or RPM Fusion's"


def require_ffmpeg() -> None:
    """A missing or broken install must not be blamed on the videos."""
    with ThreadPoolExecutor() as threads:  # each takes a moment to load its libraries
        list(threads.map(_require_program, ("ffmpeg", "ffprobe")))


def _require_program(program: str) -> None:
    path = shutil.which(program)
    if not path:
        raise UserError(f"{program} is not installed, and videos cannot be read without it.\nInstall it {_INSTALL}")
    try:
        trial = _run(path, "-version")
        if not trial.returncode:
            return
        cause = (trial.stderr.strip() or f"exit status {trial.returncode}").splitlines()[0]
    except OSError as error:
        cause = str(error.strerror)
    raise UserError(f"{path} cannot start: {cause}\nInstall it again, {_INSTALL}")


@cache
def frame_timing_option() -> str:
    """ffmpeg 5.1 gave this option a new name, and 9 dropped the old one."""
    return "fps_mode" if "-fps_mode" in _run("ffmpeg", "-h", "long").stdout else "vsync"


def has_decoder(codec: str) -> bool:
    return bool(re.search(rf"^ D\S+ {re.escape(codec)} ", _run("ffmpeg", "-codecs").stdout, re.MULTILINE))


def can_encode(video_encoder: str, audio_encoder: str) -> bool:
    """By trying, because Fedora's ffmpeg lists OpenH264 even when only a stub of it is installed."""
    source = ["-f", "lavfi", "-i", "color=s=64x64:d=0.1", "-f", "lavfi", "-i", "anullsrc", "-t", "0.1"]
    return not _run("ffmpeg", *source, "-c:v", video_encoder, "-c:a", audio_encoder, "-f", "null", "-").returncode


def _run(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [program, "-hide_banner", *arguments]
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, text=True, errors="replace")
