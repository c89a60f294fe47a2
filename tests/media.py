"""A clip whose frames show their own time and that beeps at a known second, and ways to read both back."""

import shlex
import subprocess

import cv2
import numpy as np

WIDTH, HEIGHT = 160, 120
BITS = 10  # bars along the lower half, which spell hundredths of a second
BEEP_SECONDS = (2.0, 2.2)
BEEP_AMPLITUDE = 0.5


def ffmpeg(arguments, output, *, stdin=None, **inputs):
    """Run ffmpeg. `{name}` in `arguments` stands for the file given as `name`."""
    words = [word.format(**inputs) for word in shlex.split(arguments)]
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ffmpeg", "-v", "error", "-y", *words, f"file:{output}"], input=stdin, check=True)
    return output


def write_clock_clip(path, seconds=4.0, fps=25.0, encoding="-g 50"):
    frames = np.zeros((round(seconds * fps), HEIGHT, WIDTH, 3), np.uint8)
    frames[:, : HEIGHT // 2, : WIDTH // 2, 0] = 255  # red at the top left shows which way is up
    for index, frame in enumerate(frames):
        bits = (round(100 * index / fps) >> np.arange(BITS)) & 1
        frame[HEIGHT // 2 :] = 255 * np.repeat(bits, WIDTH // BITS)[:, None]
    beep = f"{BEEP_AMPLITUDE}*sin(2*PI*1000*t)*between(t,{BEEP_SECONDS[0]},{BEEP_SECONDS[1]})"
    return ffmpeg(
        f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {fps} -i pipe: "
        f"-f lavfi -i \"aevalsrc='{beep}':s=44100:d={seconds}\" -pix_fmt yuv420p -c:v libx264 {encoding}",
        path,
        stdin=frames.tobytes(),
    )


def sliding_texture(count, shift, size=(341, 256), seed=0):
    """Grey frames of a blurred noise that moves by `shift`, (down, across), from each to the next."""
    texture = cv2.resize(np.random.default_rng(seed).integers(0, 255, (size[1] // 8, size[0] // 8), np.uint8), size)
    return np.stack([np.roll(texture, np.multiply(shift, index), (0, 1)) for index in range(count)])


def time_shown(frame):
    height, width = frame.shape[:2]
    bars = frame[height * 3 // 4, ((np.arange(BITS) + 0.5) * width / BITS).astype(int), 1] > 127
    return int(bars @ (1 << np.arange(BITS))) / 100


def is_upright(frame):
    red, green, _ = frame[frame.shape[0] // 4, frame.shape[1] // 4]
    return red > 200 and green < 60
