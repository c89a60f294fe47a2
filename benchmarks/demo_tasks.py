"""Trains the paper's tasks and settings, and a second backbone, on the demo's clips, and asks about the unseen ones.

python -m benchmarks.demo_tasks work-demo    # the workspace of a finished `pipeline demo`
"""

import argparse
import json
from itertools import product
from pathlib import Path

from pipeline import api
from pipeline.cli.text import table
from pipeline.data.demo_clips import CHOICES
from pipeline.data.files import write_json
from pipeline.models.settings import TrainSettings
from pipeline.stages.demo import UNSEEN_CLIPS, unseen_accuracy
from pipeline.workspace import Workspace

RUNS = {
    "recaption": {"setting": "video", "tasks": "rlm,vasm,clm", "recaption": True},
    "vasm": {"setting": "text+video", "tasks": "rlm,vasm"},
    "video": {"setting": "video"},
    "text": {"setting": "text"},
    "smollm2": {"backbone": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora_rank": 16},
}
ASKED = list(product(UNSEEN_CLIPS, CHOICES))


def shares(texts: list[str]) -> list[str]:
    right = [kind for (clip, kind), text in zip(ASKED, texts, strict=True) if clip.is_stated(kind, text)]
    return [f"{right.count(kind) / len(UNSEEN_CLIPS):.0%}" for kind in CHOICES]


def results(workspace: Workspace, name: str) -> list[list[str]]:
    settings = TrainSettings.model_validate(RUNS[name])
    api.train(run=name, work=workspace.root, **RUNS[name])
    ways = {"answers, no caption given": False} if settings.uses_video else {}
    ways |= {"answers, caption given": True} if settings.setting != "video" else {}
    rows = []
    for way, captioned in ways.items():
        dialogs = [c.question(kind) | {"caption": c.dialogue()["caption"] if captioned else ""} for c, kind in ASKED]
        write_json(questions := workspace.demo / f"unseen{'-captioned' if captioned else '-bare'}.json", dialogs)
        output = workspace.run_folder(name) / "answers" / questions.name
        api.generate(questions, output, run=name, work=workspace.root, overwrite=True)
        answers = [entry["dialog"][-1]["answer"] for entry in json.loads(output.read_text())["dialogs"]]
        rows.append([name, way, *shares(answers)])
        if settings.recaption:
            captions = [entry["written_caption"] for entry in json.loads(output.read_text())["dialogs"]]
            rows.append([name, "facts in the written caption", *shares(captions)])
    if settings.uses_video:
        shuffled = unseen_accuracy(workspace, name, shuffle_videos=True)
        rows.append([name, "answers, videos shuffled", *(f"{share:.0%}" for share in shuffled.values())])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    found = [row for name in arguments.runs for row in results(Workspace(arguments.work), name)]
    print(table([["run", "right", *CHOICES], *found]))
