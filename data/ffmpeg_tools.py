"""Finding the system's ffmpeg."""

import shutil

from data.errors import UserError


def require_ffmpeg() -> None:
    for program in ("ffmpeg", "ffprobe"):
        if not shutil.which(program):
            raise UserError(
                f"{program} is not installed, and videos cannot be read without it.\n"
                "Install it with `sudo apt install ffmpeg` (Debian, Ubuntu) or `brew install ffmpeg` (macOS)."
            )
