"""The product from a user's own Python."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline import api
from pipeline.cli import app
from pipeline.extractors import registry
from pipeline.extractors.flow.dis import PooledFlow
from tests.media import ffmpeg

DOCS = Path(__file__).parents[2] / "docs"
FLOW = {"features": "light", "streams": "flow"}


def python(*words, cwd, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, words)], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(autouse=True)
def no_registered_extractors(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def test_every_command_has_a_function():
    names = {command.name.replace("import", "import_features") for command in app.registered_commands}
    assert len(names) == 13
    assert names <= set(api.__all__)


def test_it_prints_nothing_and_leaves_the_environment_alone(videos, tiny_backbone, tmp_path):
    (videos / "dialogs.csv").write_text("video,question,answer\na,what,a hum\nsub/b,what,a knock\n")
    script = f"""
import os, sys
before = dict(os.environ)
from pipeline import api
assert dict(os.environ) == before and not {{"torch", "transformers", "decord"}} & sys.modules.keys()
api.extract("videos", "light", streams="audio")
api.train(backbone="{tiny_backbone}", max_steps=2)
api.chat("videos/a.mp4").ask("what")
assert "decord" not in sys.modules
api.show_progress()
api.load_model()
"""
    result = python("-c", script, cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("", "Answering with the run default (a trial of 2 steps).\n")


def test_a_list_or_a_folder_gives_each_files_features_from_one_load_of_the_network(videos, tmp_path, monkeypatch):
    loads, paths = [], [videos / "sub/b.mp4", videos / "a.mp4", videos / "sub/b.mp4"]
    monkeypatch.setattr(PooledFlow, "load_network", lambda *_: loads.append(1))
    listed = api.extract_features(paths, work=tmp_path / "work", **FLOW)
    assert [(each.video, len(each.rows)) for each in listed] == list(zip(map(str, paths), [2, 7, 2], strict=True))
    a, b = api.extract_features(videos, work=tmp_path / "work", **FLOW)
    assert (a.video, b.video, len(loads)) == ("a", "sub/b", 1)
    assert np.array_equal(a.rows, listed[1].rows)
    (videos / "notes.mp4").write_text("not a video")
    for given in (videos, [videos / "notes.mp4"]):
        with pytest.raises(api.UserError, match=r"notes.mp4.*not a video"):
            api.extract_features(given, work=tmp_path / "work", **FLOW)
    with pytest.raises(api.UserError, match="strides"):
        api.extract_features(paths, strides=2, work=tmp_path / "work")


def test_stored_features_open_by_id_and_as_a_dataset_without_a_replaced_video(videos, cli):
    api.extract(videos, work=cli.work, **FLOW)
    stored = api.open_features(work=cli.work)
    items = list(torch.utils.data.DataLoader(stored.dataset(), batch_size=None))
    assert [item["id"] for item in items] == ["a", "sub/b"]
    assert np.array_equal(items[1]["rows"], stored["sub/b"].rows)
    (videos / "a.mp4").write_text("replaced")
    assert list(stored) == ["sub/b"]
    with pytest.raises(KeyError):
        stored["a"]


@pytest.fixture
def example(tiny_backbone, tmp_path):
    """A project with the extractor of docs/extractors.md, and clips that differ in colour."""
    rows = []
    for colour in ("red", "green", "blue"):
        for seconds in range(1, 5):
            ffmpeg(f"-f lavfi -i color={colour}:s=64x48:d={seconds}", tmp_path / f"clips/{colour}{seconds}.mp4")
            rows.append(f"{colour}{seconds},What colour is it?,{colour}\n")
    (tmp_path / "clips/dialogs.csv").write_text("video,question,answer\n" + "".join(rows))
    ffmpeg("-f lavfi -i color=green:s=96x64:d=2", tmp_path / "new.mp4")
    definition, use, *_ = re.findall(r"```python\n(.*?)```", (DOCS / "extractors.md").read_text(), re.DOTALL)
    quick = f"backbone='{tiny_backbone}', learning_rate=3e-3, epochs=40, patience=40, train_word_embeddings=True"
    return definition, use.replace("api.train()", f"api.train({quick})")


def test_an_extractor_in_a_script_is_trained_on_and_chats_about_a_new_clip(example, cli, tmp_path):
    (tmp_path / "script.py").write_text("\n".join(example))
    assert python("script.py", cwd=tmp_path).stdout == "green\n"
    assert "extractor named mean-colour" in cli.error(
        "chat", "--video", ffmpeg("-f lavfi -i color=d=1", tmp_path / "b.mp4")
    )


def test_an_installed_extractor_works_in_the_commands_and_an_edit_gives_other_rows(example, cli, tmp_path):
    (tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (tmp_path / "site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "site/mine-1.dist-info/entry_points.txt").write_text(
        "[pipeline.extractors]\nmean-colour = mine:MeanColour\n"
    )

    def extract(definition):
        (tmp_path / "site/mine.py").write_text(definition)
        words = [
            "extract",
            "--videos",
            "new.mp4",
            "--features",
            "light",
            "--streams",
            "flow,colour",
            "--extractor",
            "mean-colour",
        ]
        return json.loads(
            python(
                "-B", *cli.process_arguments(*words, "--json")[1:], cwd=tmp_path, PYTHONPATH=str(tmp_path / "site")
            ).stdout
        )

    assert extract(example[0])["computed"] == 1
    assert api.open_features(work=cli.work)["new"].rows[0, 128:] == pytest.approx([0, 0.5, 0], abs=0.02)
    assert extract(example[0].replace("/ 255", "/ 255  # a comment"))["computed"] == 0
    assert extract(example[0].replace("/ 255", "/ 128"))["computed"] == 1


HELPED = """
import models
from pipeline import api

@api.register_extractor
class Helped(api.RowExtractor):
    name, stream, width = "helped", "mine", 1

    def prepare(self, window):
        from data import scale
        return models.np.array([models.level() * scale() * later()])

def later():
    return FACTOR

FACTOR = 3
question = "first"
print(api.extract_features("a.mp4", "helped").rows[0, 0])
"""


def test_an_edit_to_any_code_that_an_extractor_uses_gives_new_rows_and_no_other_edit_does(clock_clip, tmp_path):
    shutil.copy(clock_clip, tmp_path / "a.mp4")
    (tmp_path / "models.py").write_text("import numpy as np\ndef level(): return 5")
    (tmp_path / "data.py").write_text("def scale(): return 7\ndef unused(): return 1")
    (tmp_path / "mine.py").write_text(HELPED)

    def after(name, old, new):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        value = float(python("-B", "-c", "import mine", cwd=tmp_path).stdout)
        return value, len(list(tmp_path.glob("work/features/mine-*")))

    assert after("mine.py", "", "") == (3 * 5 * 7, 1)
    (tmp_path / "data.py").write_text("def scale(): return 7\ndef unused(): return 2")
    assert after("mine.py", "first", "second") == (3 * 5 * 7, 1)
    assert after("mine.py", "FACTOR = 3", "FACTOR = 1") == (5 * 7, 2)
    assert after("models.py", "5", "1") == (7, 3)
    assert after("data.py", "7", "2") == (2, 4)


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda *_: np.zeros(2), r"gave the shape \[\d, 2\]"),
        (lambda *_: 1 / 0, "extractor mine failed.*ZeroDivision"),
        (lambda *_: None, "gave NoneType"),
        (lambda _, window: window.samples(), "takes_arrays"),
    ],
)
def test_a_mistake_in_an_extractor_is_named(prepare, words, clock_clip, cli):
    parts = {"name": "mine", "stream": "rgb", "width": 3, "version": "1", "prepare": prepare}
    prepare.__module__ = "__main__"  # as in a script
    with pytest.raises(api.UserError, match=words):
        api.extract_features(clock_clip, type("Mine", (api.RowExtractor,), parts), work=cli.work)


def test_a_dry_run_says_what_extraction_then_does_and_writes_nothing(videos, cli):
    command = ["extract", "--videos", videos, "--features", "light", "--streams", "flow"]
    (videos / "notes.mp4").write_text("not a video")
    report = cli.json(*command, "--dry-run")
    assert not cli.work.exists()
    assert (report["to_do"], report["unreadable_in_sample"], report["download_bytes"]) == (3, 1, {})
    assert report["video_hours"] * 3600 == pytest.approx(5, abs=0.1)
    assert report["seconds"] > 5 / report["times_real_time"] > 0
    cli(*command, code=1)
    sizes = [path.stat().st_size for path in cli.work.glob("features/*/*.safetensors")]
    assert sum(sizes) <= report["disk_bytes"] <= sum(sizes) + 4096 * len(sizes)
    (videos / "notes.mp4").unlink()
    (videos / "a.mp4").rename(videos / "c.mp4")
    assert "0 to do, of 2" in cli(*command, "--dry-run").stdout
