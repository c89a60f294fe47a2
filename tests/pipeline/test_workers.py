"""Extraction on several devices, and on a Ray cluster of two nodes on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import torch
from safetensors.numpy import load_file

from pipeline.data.demo_clips import plan_clips
from pipeline.device import all_devices
from pipeline.executors.ray_cluster import share_out
from pipeline.stages.demo import write_clips

CLIPS = plan_clips("clip", 24, seed=5)


def test_every_gpu_is_used_unless_some_are_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert all_devices(None) == all_devices("cuda") == ["cuda:0", "cuda:1", "cuda:2"]
    assert all_devices("cuda:2, cuda:0") == ["cuda:2", "cuda:0"]
    nodes = {"head": {}, "a": {"CPU": 16.0, "GPU": 2.0}, "b": {"CPU": 4.0}}
    assert share_out(nodes, None) == [("a", "cuda", 8)] * 2
    assert share_out(nodes, "cpu") == [("a", "cpu", 8), ("a", "cpu", 8), ("b", "cpu", 4)]


@pytest.fixture(scope="module")
def alone(command_line, tmp_path_factory):
    """The options of an extraction, and the workspace of one process that ran it."""
    folder = tmp_path_factory.mktemp("alone")
    write_clips(folder / "videos", CLIPS)
    (folder / "videos/broken.mp4").write_text("not a video")
    cli = command_line(folder / "work")
    cli.extract = ["extract", "--videos", folder / "videos", "--features", "light", "--streams", "flow,audio"]
    cli(*cli.extract, code=1)
    return cli


def stored(cli):
    return {path.relative_to(cli.work): path for path in cli.work.glob("features/*/*.safetensors")}


def assert_same_rows(cli, alone):
    assert len(stored(alone)) == 2 * len(CLIPS)
    assert stored(cli).keys() == stored(alone).keys()
    for name, path in stored(cli).items():
        for key, value in load_file(path).items():
            np.testing.assert_allclose(value, load_file(alone.work / name)[key], atol=1e-5)
    assert not list(cli.work.rglob(".partial*"))


def wait_for_more_rows(cli, process):
    before, deadline = len(stored(cli)), time.monotonic() + 180
    while len(stored(cli)) < before + 2:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, (process.kill(), process.communicate())
        time.sleep(0.02)


def kill_a_worker_and_then_the_driver(cli, alone, options, workers_of):
    command = cli.process_arguments(*alone.extract, *options)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=cli.work.parent) as driver:
        try:
            wait_for_more_rows(cli, driver)
            workers_of(driver)[0].kill()
            assert any("A worker was lost" in line for line in driver.stderr)
            wait_for_more_rows(cli, driver)
            orphans = workers_of(driver)
        finally:
            driver.kill()
    for orphan in orphans:
        deadline = time.monotonic() + 60
        with suppress(psutil.NoSuchProcess):
            while orphan.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, "a worker outlived its driver"
                time.sleep(0.1)
    assert len(stored(cli)) < len(stored(alone))
    result = subprocess.run(command, capture_output=True, text=True, cwd=cli.work.parent)
    assert "Using " in result.stderr
    assert "broken.mp4: it is not a video" in result.stderr
    assert "1 file failed" in result.stderr
    assert_same_rows(cli, alone)


def named(processes, word):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] if word in " ".join(process.cmdline()) else []
    return found


def test_transcripts_are_made_on_several_devices_too(cli, alone):
    videos = alone.extract[2]
    result = cli("describe", "--videos", videos, "--tracks", "transcript", "--device", "cpu,cpu", code=1)
    assert "Using cpu, cpu" in result.stderr
    assert len(list(cli.work.glob("features/transcript-*/*.json"))) == len(CLIPS)
    assert not list(cli.work.glob("features/caption-*"))


def test_two_devices_give_the_rows_of_one_whatever_is_killed(cli, alone):
    def workers_of(driver):
        return named(psutil.Process(driver.pid).children(), "worker_process")

    kill_a_worker_and_then_the_driver(cli, alone, ["--device", "cpu,cpu"], workers_of)


TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
cluster, node = Cluster(), {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 10**8}
cluster.add_node(include_dashboard=False, **node)
cluster.add_node(**node)
print("ready at", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(scope="module")
def cluster():
    """Its address and its process. It stays on loopback, with the settings of docs/scaling.md."""
    with (
        socket.socket() as closed,
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as folder,  # pytest's paths are too long for a socket's name
    ):
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("RAY_TMPDIR", folder)
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "http_proxy": nowhere, "https_proxy": nowhere}
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback alone, on any system
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", TWO_NODES], env=environment, **pipes) as process:
            address = next(line.split()[-1] for line in process.stdout if line.startswith("ready at"))
            assert address.startswith("127.0.0.1:")
            yield address, psutil.Process(process.pid)


def test_a_cluster_gives_the_rows_of_one_process_whatever_is_killed(cli, alone, cluster, tmp_path):
    address, process = cluster
    (tmp_path / "data.py").write_text("raise SystemExit('a file of the user was imported')")
    nodes = set()

    def workers_of(_):
        workers = named(process.children(recursive=True), "ray::_Actor")
        nodes.update(worker.ppid() for worker in workers)
        return workers

    kill_a_worker_and_then_the_driver(cli, alone, ["--ray", address], workers_of)
    assert len(nodes) == 2


def test_a_cluster_that_wants_another_token_is_refused(cli, alone, cluster):
    command = cli.process_arguments(*alone.extract, "--ray", cluster[0])
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"RAY_AUTH_TOKEN": "0" * 64})
    assert "token" in result.stderr.partition("Error: Cannot join a Ray cluster")[2].lower()


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "ray://127.0.0.1:{}"])
def test_an_address_with_no_cluster_is_refused(address, cli, alone, closed_port):
    assert "Cannot join a Ray cluster" in cli.error(*alone.extract, "--ray", address.format(closed_port))


def test_a_missing_extra_names_its_install_command(cli, alone, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'ray>=" in cli.error(*alone.extract, "--ray", "auto")
