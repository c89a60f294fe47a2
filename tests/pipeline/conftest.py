import json
import shutil
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.data.demo_clips import CHOICES, plan_clips
from tests.media import write_clock_clip


@pytest.fixture
def videos(tmp_path, clock_clip):
    """A folder of two different clips, `a` and `sub/b`."""
    write_clock_clip(tmp_path / "videos/sub/b.mp4", seconds=1)
    shutil.copy(clock_clip, tmp_path / "videos/a.mp4")
    return tmp_path / "videos"


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, tiny_backbone):
    """The demo's dialogues with ready features that spell their facts, and a recipe that trains in seconds."""
    folder, random = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    seen, unseen = plan_clips("seen", 64, seed=1), plan_clips("unseen", 24, seed=2)
    imports = []
    for stream, (kind, choices) in zip(["rgb", "flow", "audio"], CHOICES.items(), strict=True):
        (folder / stream).mkdir()
        imports += [f"--{stream}", folder / stream]
        for clip in seen + unseen:
            rows = np.eye(4)[choices.index(clip.facts[kind])] + random.normal(0, 0.05, (3, 4))
            np.save(folder / stream / f"{clip.name}.npy", rows)
    questions = [clip.question(kind) for clip in unseen for kind in CHOICES]
    for name, dialogs in [("train", [clip.dialogue() for clip in seen]), ("questions", questions)]:
        (folder / f"{name}.json").write_text(json.dumps({"dialogs": dialogs}))
    recipe = f'[train]\nbackbone = "{tiny_backbone}"\nlearning_rate = 3e-3\nnew_layer_rate = 1e-2\n'
    (folder / "tiny.toml").write_text(recipe + "train_word_embeddings = true\n")
    training = ["--dialogs", folder / "train.json", "--config", folder / "tiny.toml"]

    def accuracy(texts):
        asked = product(unseen, CHOICES)
        return np.mean([clip.is_stated(kind, text) for (clip, kind), text in zip(asked, texts, strict=True)])

    return SimpleNamespace(folder=folder, imports=imports, training=training, accuracy=accuracy)


@pytest.fixture
def imported(cli, corpus):
    cli("import", *corpus.imports)
    return cli
