"""A GPU that torch cannot use. torch's answers are stand-ins, in its own words."""

import pytest
import torch

from pipeline import device
from pipeline.data.errors import UserError
from pipeline.device import all_devices, choose_device

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver by ..."


def failing(message):
    def fail():
        raise RuntimeError(message)

    return fail


@pytest.fixture
def old_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", failing(TOO_OLD))
    device.console.note_once.cache_clear()


def test_with_an_old_driver_a_folder_is_extracted_on_the_cpu_and_the_cause_is_said_once(old_driver, cli, videos):
    result = cli("extract", "--videos", videos, "--features", "light", "--streams", "flow")
    assert result.stderr.count("Using the CPU, because torch cannot use the GPU: the NVIDIA driver is too old") == 1
    assert cli.json("extract", "--videos", videos)["reused"] == 2


def test_a_gpu_that_is_asked_for_is_refused_with_the_cause(old_driver, monkeypatch):
    assert all_devices("cuda") == ["cuda"]
    with pytest.raises(UserError, match=r"driver is too old for this torch.*\n.*installing\.md"):
        choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", failing("CUDA error: no kernel image is available for execution"))
    with pytest.raises(UserError, match="card is not supported by this torch"):
        choose_device(None)


def test_a_machine_without_a_gpu_hears_nothing_of_drivers(old_driver, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert (all_devices(None), choose_device(None).type, capsys.readouterr().err) == ([None], "cpu", "")
