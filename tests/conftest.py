import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from typer.testing import CliRunner

from pipeline.cli import app
from pipeline.device import TORCH_ENVIRONMENT
from pipeline.extractors.sounds import YAMNET
from tests.media import write_clock_clip

os.environ.update(TORCH_ENVIRONMENT)  # as the command does
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and the commands that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "golden").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the reference data in {folder}")
    return folder


@pytest.fixture(scope="session")
def paper_weights(shared, pytestconfig):
    """Trained I3D-rgb, and untrained I3D-flow and VGGish, in the published files' layout."""
    folder = pytestconfig.cache.mkdir("weights")
    with FileLock(folder / ".lock"):  # test processes share the folder
        for script in ("i3d_test_weights", "seeded_weights"):
            if not (folder / f"{script}.done").exists():
                subprocess.run([sys.executable, shared / "tools" / f"{script}.py", folder], check=True)
                (folder / f"{script}.done").touch()
    return folder


@pytest.fixture(scope="session")
def clock_clip(tmp_path_factory):
    return write_clock_clip(tmp_path_factory.mktemp("clock") / "base.mp4")


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """GPT-2's architecture at a size that trains in seconds, with a tokeniser of bytes and a few words."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

    from pipeline.data.demo_clips import plan_clips

    folder = tmp_path_factory.mktemp("backbone")
    dialogues = [clip.dialogue() for clip in plan_clips("", 64, seed=0)]
    texts = [f" {d['caption']} {turn['question']} {turn['answer']}" for d in dialogues for turn in d["dialog"]]
    tokenizer = GPT2Tokenizer().train_new_from_iterator(texts, vocab_size=420, show_progress=False)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = GPT2Config(vocab_size=len(tokenizer), n_embd=64, n_layer=2, n_head=4, initializer_range=0.1, **ends)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_backbone_of(tiny_backbone, tmp_path_factory):
    """Another family at the same size. Its tokeniser begins each text with a token of its own, as Llama's does."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    @cache
    def make(family, **changes):
        folder = tmp_path_factory.mktemp(family)
        tokenizer = AutoTokenizer.from_pretrained(tiny_backbone, bos_token="<s>", add_bos_token=True)
        tokenizer.save_pretrained(folder)
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": len(tokenizer)}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        tokens = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
        torch.manual_seed(0)
        config = AutoConfig.for_model(family, initializer_range=0.1, **sizes | heads | tokens | changes)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        return folder

    return make


class CommandLine:
    """Runs `pipeline` commands on one workspace, in this process."""

    def __init__(self, work):
        self.work = work

    def __call__(self, *words, code=0, stdin=None):
        result = CliRunner().invoke(app, self.arguments(*words), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def error(self, *words):
        """The message of a command that must be refused, which is at most two lines long."""
        message = self(*words, code=1).stderr.partition("Error: ")[2]
        assert 1 <= len(message.splitlines()) <= 2, message
        return message

    def arguments(self, *words):
        return [*map(str, words), "--work", str(self.work)]

    def process_arguments(self, *words):
        return [sys.executable, "-m", "pipeline", *self.arguments(*words)]


@pytest.fixture(scope="session")
def command_line():
    return CommandLine


@pytest.fixture
def cli(tmp_path):
    return CommandLine(tmp_path / "work")


@pytest.fixture(scope="session", autouse=True)
def no_sound_model_from_its_publisher():
    """Tests download from the hub alone, so the sound model's address is a port of our own that refuses."""
    with socket.socket() as reserved, pytest.MonkeyPatch.context() as patch:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/{YAMNET.name}"
        patch.setattr("pipeline.tracks.timelines.YAMNET", replace(YAMNET, url=url))
        yield


@pytest.fixture
def closed_port():
    """A port on loopback that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
