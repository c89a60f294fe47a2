"""How many sounds without speech, such as ESC-50's, become words."""

import argparse
from pathlib import Path

import ffmpeg
import numpy as np

from pipeline.data.texts import joined
from pipeline.device import choose_device
from pipeline.extractors.speech.extractor import Transcript
from pipeline.extractors.speech.recognition import Transcriber
from pipeline.extractors.video.windows import SAMPLE_RATE
from pipeline.tracks.choice import SPEECH_MODEL

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sounds", type=Path, required=True, help="A folder of WAV files.")
parser.add_argument("--speech-model", default=SPEECH_MODEL)
given = parser.parse_args()
transcriber, paths = Transcriber(given.speech_model, choose_device(None)), sorted(given.sounds.rglob("*.wav"))
with_words = 0
for path in paths:
    decoded, _ = ffmpeg.input(path).output("pipe:", format="f32le", ac=1, ar=SAMPLE_RATE).run(quiet=True)
    transcript = Transcript(lambda: transcriber)
    transcript.append((np.frombuffer(decoded, "<f4"), True))
    if transcript.lines:
        with_words += 1
        print(f"{path.name}: {joined(transcript.lines)}", flush=True)
print(f"{with_words} of {len(paths)} sounds became words.")
