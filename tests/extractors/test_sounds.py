import os
from pathlib import Path

import numpy as np
import pytest

from pipeline.extractors.sounds import PATCH_SAMPLES, YAMNET, SoundEvents, Yamnet, events_of
from pipeline.extractors.video.clip import sliding_windows
from pipeline.extractors.video.messages import Decoded
from pipeline.extractors.video.probe import probe
from pipeline.extractors.video.windows import SCENES, row_times
from tests.media import ffmpeg

ANIMAL, PETS, DOG, BARK, BEEP, SILENCE = 67, 68, 69, 70, 475, 494
NAMES = {ANIMAL: "Animal", PETS: "Domestic animals, pets", DOG: "Dog", BARK: "Bark", BEEP: "Beep, bleep"}
LABELS = [NAMES.get(kind, f"class {kind}") for kind in range(521)]


class LoudnessAsBeep:
    """Stands in for YAMNet, which only its publisher has."""

    labels = LABELS

    def __init__(self, path=None):
        pass

    def scores(self, patch):
        assert patch.shape == (PATCH_SAMPLES,)
        return np.eye(521)[BEEP if np.abs(patch[4000:-4000]).max() > 0.1 else SILENCE]


def heard(model, video):
    clip, extractor = probe(video), SoundEvents()
    scores = extractor.compute(model, [extractor.prepare(window) for window in sliding_windows(clip, SCENES, False)])
    return extractor.finish(model, scores, Decoded(row_times(clip.duration_seconds, SCENES), clip.sound_seconds))


def beeping(path):
    sound = "0.5*sin(2*PI*1000*t)*(between(t,4.1,5.9)+between(t,29.1,31.4)+gt(t,39.6))"
    return ffmpeg(f"-f lavfi -i color=s=32x32:r=1:d=40 -f lavfi -i \"aevalsrc='{sound}':d=40\" -c:a flac", path)


def test_events_have_their_times_also_across_windows(tmp_path):
    events = heard(LoudnessAsBeep(), beeping(tmp_path / "a.mkv"))
    assert [(it.start_seconds, it.end_seconds, it.text) for it in events] == [
        (4, 6, "beep/bleep"),
        (29, 31.5, "beep/bleep"),
        (39.5, 40, "beep/bleep"),
    ]


def test_a_specific_label_is_named_before_its_parents():
    barking = [(hop, kind, 0.9) for hop in (2, 3, 6) for kind in (ANIMAL, PETS, DOG, BARK)]
    events = events_of([*barking, (40, ANIMAL, 0.6), (60, DOG, 0.2)], LABELS, 60)
    assert [(it.text, it.describe()) for it in events if it.is_named] == [
        ("dog (bark)", "0:01-0:04"),
        ("animal", "0:20"),
    ]
    assert "animal" in [it.text for it in events if it.start_seconds == 1], "a question may still ask for an animal"


@pytest.mark.skipif("YAMNET_FOLDER" not in os.environ, reason="set YAMNET_FOLDER to a folder with the published file")
def test_yamnet_hears_speech_and_a_tone(tmp_path):
    path = Path(os.environ["YAMNET_FOLDER"]) / YAMNET.name
    assert YAMNET.is_genuine(path)
    model = Yamnet(path)
    assert {kind: model.labels[kind] for kind in NAMES} == NAMES
    voice = "-f lavfi -i color=s=32x32:r=1 -f lavfi -i \"flite=text='The train leaves tomorrow at nine.'\" -t 3"
    assert "speech" in [it.text for it in heard(model, ffmpeg(voice, tmp_path / "voice.mp4"))]
    assert any("beep" in it.text and 3 <= it.start_seconds <= 5 for it in heard(model, beeping(tmp_path / "a.mkv")))
