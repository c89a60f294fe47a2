"""Training under a launcher, with two CPU processes."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

LAUNCHERS = {
    "torchrun": "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --",
    "accelerate": "accelerate launch --multi_gpu --num_processes 2 --main_process_port {port}",
}
# `pipeline train`, with a checkpoint at every step and a record of who renames a file into place.
WATCHED = """
import os, sys
from pipeline import cli
from pipeline.training import loop
loop.CHECKPOINT_EVERY_SECONDS = 0
log = open(os.path.join(os.path.dirname(__file__), "writers"), "a", buffering=1)
sys.addaudithook(lambda event, given: event == "os.rename" and "/work/runs/" in str(given[1])
                 and print(os.environ["RANK"], file=log))
cli.main()
"""


@pytest.fixture
def launch(imported, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)

    def start(launcher, *words):
        with socket.create_server(("127.0.0.1", 0)) as free:
            program, *options = LAUNCHERS[launcher].format(port=free.getsockname()[1]).split()
        return subprocess.Popen(
            [Path(sys.executable).with_name(program), *options, tmp_path / "watched.py", *imported.arguments(*words)],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


@pytest.fixture
def options(corpus, tmp_path):
    """Batches of 3 and a last one of 1, so the shares are uneven and once empty; 5 dialogues for validation."""
    dialogs = json.loads((corpus.folder / "train.json").read_text())["dialogs"]
    for name, part in [("train", dialogs[:31]), ("valid", dialogs[31:36])]:
        (tmp_path / f"{name}.json").write_text(json.dumps(part))
    answers = 3 * len(dialogs[0]["dialog"])
    settings = f'dropout = 0.0\nprecision = "float32"\nbatch_answers = {answers}\nepochs = 3\ntasks = "rlm,vasm,clm"'
    (tmp_path / "a.toml").write_text(f'extends = "{corpus.folder}/tiny.toml"\n[train]\n{settings}')
    files = ["--dialogs", tmp_path / "train.json", "--valid", tmp_path / "valid.json"]
    return ["train", *files, "--config", tmp_path / "a.toml", "--device", "cpu", "--json"]


def report_of(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return json.loads(out), errors


def curves(cli, run):
    log = EventAccumulator(str(cli.work / f"runs/{run}/tensorboard")).Reload()
    return {tag: [point.value for point in log.Scalars(tag)] for tag in log.Tags()["scalars"]}


def test_two_processes_have_the_losses_of_one_and_resume_after_a_kill(imported, launch, options, tmp_path):
    imported(*options, "--run", "one")
    report, errors = report_of(launch("accelerate", *options, "--run", "two"))
    assert errors.count("on 2 processes at step 0 of 33") == 1
    wanted, both = curves(imported, "one"), curves(imported, "two")
    assert set(both) == {f"{part}/{task}" for part in ("train", "valid") for task in ("rlm", "vasm", "clm")}
    for tag, losses in both.items():
        assert losses == pytest.approx(wanted[tag], rel=1e-3), tag

    process = launch("torchrun", *options, "--run", "killed")
    while process.poll() is None and not (imported.work / "runs/killed/model/model.json").exists():
        time.sleep(0.01)
    for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
        member.kill()
    process.communicate()
    resumed, errors = report_of(launch("torchrun", *options, "--run", "killed"))
    assert "Resuming killed on 2 processes" in errors
    assert resumed["best_loss"] == report["best_loss"]
    calm, again = (load_file(imported.work / f"runs/{run}/model/weights.safetensors") for run in ("two", "killed"))
    assert all(np.array_equal(value, again[name]) for name, value in calm.items())
    assert set((tmp_path / "writers").read_text().split()) == {"0"}


def test_a_schedulers_signal_to_every_process_is_saved_and_a_refusal_is_said_once(imported, launch, options, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED.replace("SECONDS = 0", "SECONDS = 999"))
    process = launch("torchrun", *options, "--epochs", 99)
    while process.poll() is None and not (imported.work / "runs/default/model/model.json").exists():
        time.sleep(0.01)
    for member in [*psutil.Process(process.pid).children(), process]:
        member.terminate()
        time.sleep(0.005)
    process.communicate(timeout=60)
    assert (imported.work / "runs/default/checkpoint.safetensors").exists()
    _, errors = launch("torchrun", *options).communicate(timeout=300)
    assert errors.count("Error: The run default was started differently") == 1
    assert "[rank1]" not in errors
