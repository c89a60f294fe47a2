"""`pipeline demo`: the ordinary stages, with their default settings, on clips that it makes itself."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

from pipeline import api, console
from pipeline.data.answers import read_answers
from pipeline.data.demo_clips import CHOICES, QUESTIONS, DemoClip, plan_clips
from pipeline.data.errors import UserError
from pipeline.data.ffmpeg_tools import require_ffmpeg
from pipeline.data.files import write_json
from pipeline.models.text_style import to_reader
from pipeline.training.runs import DEMO_RUN
from pipeline.workspace import Workspace

TRAINING_CLIPS = plan_clips("train", 100, seed=1)
UNSEEN_CLIPS = plan_clips("unseen", 32, seed=2)
[NEW_CLIP] = plan_clips("new", 1, seed=3)  # not even extracted until the chat


def demo(workspace: Workspace, device: str | None) -> dict[str, Any]:
    require_ffmpeg()
    folder = workspace.demo
    videos = folder / "videos"
    if workspace.memory.videos not in (None, str(videos.resolve())):
        raise UserError(f"{workspace.root} holds your own videos. Give the demo its own with --work work-demo.")
    console.note(f"1/5 Making {len(TRAINING_CLIPS) + len(UNSEEN_CLIPS)} clips in {videos}.")
    write_clips(videos, TRAINING_CLIPS + UNSEEN_CLIPS)
    write_clips(folder, [NEW_CLIP])
    unseen = [clip.question(kind) for clip in UNSEEN_CLIPS for kind in CHOICES]
    write_json(folder / "unseen.json", {"dialogs": unseen})
    if not (videos / "dialogs.json").exists():
        write_json(videos / "dialogs.json", {"dialogs": [clip.dialogue() for clip in TRAINING_CLIPS]})

    console.note(f"2/5 {workspace.command('extract', '--videos', videos, '--features', 'light')}")
    for path, cause in api.extract(videos, "light", work=workspace.root, device=device)["failures"].items():
        raise UserError(f"Cannot use {path}: {cause}.")
    console.note(f"3/5 {workspace.command('train', '--run', DEMO_RUN)}")
    api.train(run=DEMO_RUN, work=workspace.root, device=device)

    console.note("4/5 Asking about unseen clips, with the right videos and with shuffled ones.")
    accuracy = {
        "real": unseen_accuracy(workspace, DEMO_RUN, device=device),
        "shuffled": unseen_accuracy(workspace, DEMO_RUN, device=device, shuffle_videos=True),
        "chance": {kind: 1 / len(choices) for kind, choices in CHOICES.items()},
    }
    video = folder / f"{NEW_CLIP.name}.mp4"
    console.note(f"5/5 {workspace.command('chat', '--video', video)}")
    conversation = api.chat(video, run=DEMO_RUN, work=workspace.root, device=device)
    questions = [to_reader(wordings[0], "avsd") for wordings in QUESTIONS.values()]
    return {
        "unseen_clips": len(UNSEEN_CLIPS),
        "accuracy": accuracy,
        "video": str(video),
        "truth": to_reader(NEW_CLIP.dialogue()["caption"], "avsd"),
        "chat": [{"question": text, "answer": conversation.ask(text)} for text in questions],
        "next": workspace.command("chat", "--video", video),
    }


def unseen_accuracy(workspace: Workspace, run: str, **options: Any) -> dict[str, float]:
    output = workspace.run_folder(run) / "answers" / f"unseen{'-shuffled' * options.get('shuffle_videos', 0)}.json"
    api.generate(workspace.demo / "unseen.json", output, run=run, work=workspace.root, overwrite=True, **options)
    answers = [item.texts[0] for item in read_answers(output)]
    right = dict.fromkeys(CHOICES, 0)
    for (clip, kind), text in zip(product(UNSEEN_CLIPS, CHOICES), answers, strict=True):
        right[kind] += clip.is_stated(kind, text)
    return {kind: count / len(UNSEEN_CLIPS) for kind, count in right.items()}


def write_clips(folder: Path, clips: Sequence[DemoClip]) -> None:
    missing = [clip for clip in clips if not (folder / f"{clip.name}.mp4").exists()]
    with console.Meter("Making clips", len(missing)) as meter, ThreadPoolExecutor(4) as threads:
        for done, _ in enumerate(threads.map(lambda clip: clip.write(folder / f"{clip.name}.mp4"), missing), 1):
            meter.update(done, f"{done}/{len(missing)}")
