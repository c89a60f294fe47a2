"""The built wheel, away from the clone, in a folder that has its own `data` and `models`."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from pipeline.data.demo_clips import plan_clips
from pipeline.extras import REQUIREMENTS
from pipeline.stages.demo import write_clips

ROOT = Path(__file__).parents[2]
SHAPE = "api.extract_features('data', 'light', streams='flow')[0].rows.shape"
PACKAGES = ("pipeline", "extractors", "models", "data")


def test_the_wheel_has_every_file_and_its_three_main_commands_work(tiny_backbone, tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {path.relative_to(source) for path in source.glob("pipeline/**/*.*")}
    wanted |= {"pipeline" / path.relative_to(source) for name in PACKAGES[1:] for path in (source / name).rglob("*.*")}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *words], cwd=source, check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site]
    subprocess.run([*install, f"git+{source.as_uri()}"], check=True)  # which builds a wheel, and installs that
    assert wanted <= {path.relative_to(site) for path in site.rglob("*.*")}
    assert {path.name for path in site.iterdir() if not path.name.endswith(".dist-info")} == {"pipeline", "bin"}

    clips = plan_clips("clip", 3, seed=1)
    write_clips(home / "data", clips)
    (home / "data/dialogs.json").write_text(json.dumps([clip.dialogue() for clip in clips]))
    (home / "models").mkdir()
    for package in ("data", "models"):
        (home / package / "__init__.py").write_text("raise SystemExit('a file of the user was imported')")

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        result = subprocess.run([sys.executable, *words], cwd=home, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    (home / "script.py").write_text(f"from pipeline import api\nprint(api.__file__, {SHAPE})")
    assert run("script.py").split(maxsplit=1) == [str(site / "pipeline/api.py"), "(3, 128)\n"]
    run(site / "bin/pipeline", "extract", "--videos", "data", "--features", "light", "--streams", "flow")
    run("-m", "pipeline", "train", "--backbone", tiny_backbone, "--max-steps", "2")
    asked = ["--video", f"data/{clips[0].name}.mp4", "--question", "What?", "--json"]
    assert json.loads(run(site / "bin/pipeline", "chat", *asked))[0]["question"] == "What?"


def test_the_install_commands_in_messages_are_the_declared_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert list(REQUIREMENTS.values()) == extras["web"] + extras["ray"] + extras["r50"]
