"""Finding the system's ffmpeg."""

import shutil
import subprocess
from functools import cache

from data.errors import UserError


def require_ffmpeg() -> None:
    for program in ("ffmpeg", "ffprobe"):
        if not shutil.which(program):
            raise UserError(
                f"{program} is not installed, and videos cannot be read without it.\n"
                "Install it with `sudo apt install ffmpeg` (Debian, Ubuntu) or `brew install ffmpeg` (macOS)."
            )


@cache
def frame_timing_option() -> str:
    """ffmpeg 5.1 gave this option a new name, and 9 dropped the old one."""
    usage = subprocess.run(["ffmpeg", "-hide_banner", "-h", "long"], capture_output=True, stdin=subprocess.DEVNULL)
    return "fps_mode" if b"-fps_mode" in usage.stdout else "vsync"
