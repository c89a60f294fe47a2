"""Runs a command again and again, each time killed at a random point, and compares it with an undisturbed run.

It is a program of its own because it forks: so each try starts with the libraries loaded, and takes a moment.
Usage: killing.py START RESULT_PATTERN KILLS WORD...  Each run is made in a copy of the folder START.
"""

import os
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import pipeline.extractors.inference  # noqa: F401
from pipeline.cli import app
from pipeline.stages import generate
from pipeline.training import loop

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
loop.CHECKPOINT_EVERY_SECONDS = 0.1
generate.CHUNK = 8
start, pattern, kills, *words = sys.argv[1:]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def was_killed(folder, after_seconds=None, at_change=None):
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL), code
        return bool(code)
    os.chdir(folder)
    if after_seconds:
        threading.Timer(after_seconds, die).start()
    changes = iter(range(sys.maxsize))
    sys.addaudithook(lambda event, _: event in CHANGES and next(changes) == at_change and die())
    os._exit(app(words, standalone_mode=False) or 0)


def results(folder):
    def content(path):
        if path.suffix != ".safetensors":
            return path.read_bytes()
        return {name: np.asarray(array).tobytes() for name, array in load_file(path).items()}

    return {path.relative_to(folder): content(path) for path in folder.glob(pattern) if path.is_file()}


def fresh(name):
    shutil.rmtree(folder := Path(start).with_name(name), ignore_errors=True)
    return shutil.copytree(start, folder)


began = time.monotonic()
calm = fresh("calm")
assert not was_killed(calm)
seconds, wanted = time.monotonic() - began, results(calm)
assert wanted
chance, left = random.Random(0), int(kills)
while left:
    folder = fresh("disturbed")
    while left and was_killed(
        folder, *chance.choice([(chance.uniform(0, seconds), None), (None, chance.randrange(40))])
    ):
        left -= 1
    assert not was_killed(folder)
    assert results(folder) == wanted
    assert not [
        path for large in ("work/features", "work/runs", "out") for path in folder.glob(f"{large}/**/.partial*")
    ]
    assert not list(folder.rglob("checkpoint.safetensors"))
