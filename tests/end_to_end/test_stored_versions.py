"""What a release stored opens whole in every later one. Never regenerate `tests/stored`; add a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.models.losses import examples_of, summed_losses, target_counts
from pipeline.models.model import DialogueModel
from pipeline.models.packing import merge
from pipeline.training.dialogues import gather
from pipeline.workspace import Workspace


@pytest.fixture
def cli(command_line, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored/version1", tmp_path / "copy"))
    return command_line(Path("work"))


@pytest.fixture(params=[1, 2, 3])
def version(request, cli):
    """Versions 2 and 3 changed only runs. Each folder has a LoRA run, on version 1's features and backbone."""
    if request.param > 1:
        shutil.rmtree("work/runs")
        shutil.copytree(Path(__file__).parents[1] / f"stored/version{request.param}/work/runs", "work/runs")
    return request.param


def test_version_1_features_are_found_and_not_computed_again(cli):
    assert cli.json("extract", "--videos", "videos", "--features", "light", "--streams", "flow")["reused"] == 3
    cli("export", "--output", "out")
    assert np.load("out/flow/clip-000.npy").sum(axis=1) == pytest.approx([4.91248, 5.51901, 5.461173])


def test_a_stored_model_has_the_loss_that_it_was_saved_with(cli, version):
    model, workspace = DialogueModel.load(Path("work/runs/default/model"), torch.device("cpu")), Workspace(cli.work)
    data = gather(workspace, model.card.feature_set, Path("videos/dialogs.json"), None, split_by_name=False)
    [dialogue] = data.valid
    rows = workspace.store(model.card.feature_set).read(data.contents[dialogue.video]).rows
    ways = [examples_of(dialogue, len(rows), caption, model.builder, model.card.settings) for caption in (True, False)]
    trees = [tree for examples in ways for tree in merge(examples, rows)]
    loss = summed_losses(model.network, trees)["rlm"].item() / target_counts(trees)["rlm"]
    assert loss == pytest.approx(cli.json("status")["runs"][0]["best_loss"], rel=1e-4)


def test_a_stored_checkpoint_resumes(cli, version):
    result = cli("train", "--run", "default", "--dialogs", "videos/dialogs.json")
    assert "at step 40 of 60" in result.stderr
    assert cli.json("status")["runs"][0]["best_loss"] == pytest.approx(
        {1: 3.685, 2: 5.005, 3: 4.628}[version], abs=0.01
    )


def test_the_command_that_began_an_older_run_still_means_it(cli):
    settings = json.loads(Path("work/runs/default/run.json").read_text())["settings"]
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items() if value is not None and key != "tasks"]
    Path("recipe.toml").write_text("\n".join(["[train]", *lines]))
    command = [
        "train",
        "--config",
        "recipe.toml",
        "--tasks",
        ",".join(settings["tasks"]),
        "--dialogs",
        "videos/dialogs.json",
    ]
    assert "at step 40 of 60" in cli(*command).stderr
    assert "already trained" in cli(*command).stderr
    assert json.loads(Path("work/runs/default/run.json").read_text())["settings"]["references"] == "first"


def test_a_set_of_version_2_opens_with_ids_that_keep_their_extension(cli):
    shutil.rmtree("work")
    shutil.copytree(Path(__file__).parents[1] / "stored/sets-version2/work", "work")
    assert cli.json("extract", "--videos", "videos")["reused"] == 3
    cli("export", "--output", "out")
    for name in ("clip-000", "clip-001.mov"):  # the second was a copy of the first, and has been deleted
        assert np.load(f"out/flow/{name}.npy").sum(axis=1) == pytest.approx([5.7015057, 6.22106, 6.122342])
