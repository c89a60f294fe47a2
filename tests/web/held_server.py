"""`python -m tests.web.held_server FOLDER serve ...` is `pipeline serve`, with work that a test can make last.

While `FOLDER/STEP` exists, that step stands still, and `FOLDER/STEP.reached` says that it does. If the file has a
name in it, only the video of that name is held. Tiny models are otherwise done before a test can act.
While `FOLDER/failing` exists, every question fails.

The sound model is a stand-in, whose publisher is the stand-in hub. That lacks it, so only `--weights` can give it.
"""

import hashlib
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from pipeline import api, console
from pipeline.cli import main
from pipeline.extractors import sounds
from pipeline.tracks import timelines
from pipeline.web import intake
from tests.extractors.test_sounds import LoudnessAsBeep
from tests.web.stand_in_hub import SOUND_MODEL

HOLDS = Path(sys.argv.pop(1))


def hold(step, video, meanwhile=lambda: None):
    def is_held():
        try:
            return (HOLDS / step).read_text() in ("", video.stem)
        except FileNotFoundError:
            return False

    while is_held():
        (HOLDS / f"{step}.reached").touch()
        meanwhile()
        time.sleep(0.02)


def half_extracted():
    console.Meter("Extracting", 2).update(1, "")


def held_preview(video, preview, on_progress, real=intake.write_preview):
    hold("copying", video, lambda: on_progress(0.5))
    return real(video, preview, on_progress)


def held_talk_about(model, video, real=api.Model.talk_about, **options):
    hold("reading", video, half_extracted)
    chat = real(model, video, **options)

    def ask(text, on_text, real_ask=chat.ask):
        def held_on_text(answer_so_far):
            on_text(answer_so_far)
            if answer_so_far.strip():
                hold("answering", video)

        if (HOLDS / "failing").exists():
            raise MemoryError
        return real_ask(text, on_text=held_on_text)

    chat.ask = ask
    return chat


def held_timeline(model, video, on_timeline=None, real=api.Model.timeline):
    def held_on_timeline(timeline):
        if on_timeline:
            on_timeline(timeline)
        hold("timeline", video, half_extracted)

    return real(model, video, held_on_timeline)


intake.write_preview, api.Model.talk_about, api.Model.timeline = held_preview, held_talk_about, held_timeline
sounds.Yamnet = LoudnessAsBeep
timelines.YAMNET = replace(
    sounds.YAMNET,
    url=f"{os.environ['HF_ENDPOINT']}/{sounds.YAMNET.name}",
    sha256=hashlib.sha256(SOUND_MODEL).hexdigest(),
)
main()
