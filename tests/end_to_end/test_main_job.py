"""Real MP4s, the light set's pretrained networks, training and chat, as a user runs them."""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pexpect
import pytest

from pipeline.data.demo_clips import CHOICES, QUESTIONS, plan_clips
from pipeline.models import generation
from pipeline.stages.demo import write_clips

CLIPS = plan_clips("seen", 48, seed=1)
[NEW_CLIP] = plan_clips("new", 1, seed=3)


@pytest.fixture(scope="module")
def trained(command_line, tiny_backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("main job")
    write_clips(folder / "videos", CLIPS)
    write_clips(folder, [NEW_CLIP])
    (folder / "videos/dialogs.json").write_text(json.dumps({"dialogs": [clip.dialogue() for clip in CLIPS]}))
    recipe = f'[train]\nbackbone = "{tiny_backbone}"\nlearning_rate = 3e-3\ntrain_word_embeddings = true\n'
    (folder / "tiny.toml").write_text(recipe + 'setting = "video"\nepochs = 30\npatience = 30')
    cli = command_line(folder / "work")

    extract = ["extract", "--videos", folder / "videos", "--features", "light"]
    with subprocess.Popen(cli.process_arguments(*extract), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(cli.work.glob("features/audio*/*.safetensors"))) < 3:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        process.kill()
    cli.resumed = cli.json(*extract)
    cli("train", "--config", folder / "tiny.toml")
    cli.video = folder / f"{NEW_CLIP.name}.mp4"
    return cli


def test_a_killed_extraction_goes_on_where_it_was(trained):
    assert 3 <= trained.resumed["reused"] < len(CLIPS)
    assert [video["rows"] for video in trained.resumed["videos"]] == [3] * len(CLIPS)
    assert not list(trained.work.rglob(".partial*"))


def test_a_model_folder_alone_answers_about_a_new_clips_picture_motion_and_sound(trained, cli, tmp_path):
    model = shutil.copytree(trained.work / "runs/default/model", tmp_path / "model")
    questions = [word for kind in CHOICES for word in ("--question", QUESTIONS[kind][0].capitalize())]
    turns = cli.json("chat", "--video", trained.video, "--run", model, *questions)
    wanted = "It is {picture}.|It moves {motion}.|I hear a {sound}.".format(**NEW_CLIP.facts)
    assert [turn["answer"] for turn in turns] == wanted.split("|")


def test_json_and_the_terminal_give_the_evidence(trained):
    command = ["chat", "--video", trained.video, "--question", "What can you hear?"]
    [turn] = trained.json(*command)
    assert turn["evidence"]["stream"] == "audio"
    assert [span["end_seconds"] for span in turn["evidence"]["spans"]] == [0.64, 1.28, 1.92]
    assert "rests most on audio" in trained(*command, "--evidence").stderr
    assert "rests most on audio" in trained(*command[:3], stdin="What can you hear?\n/why\n").stderr


def test_motion_rests_on_flow(trained):
    names = {clip.facts["motion"]: clip.name for clip in CLIPS}
    asked = ["--question", "Which way does it move?"]
    turns = {
        way: trained.json("chat", "--video", trained.video.parent / f"videos/{name}.mp4", *asked)[0]
        for way, name in names.items()
    }
    assert [turn["answer"] for turn in turns.values()] == [f"It moves {way}." for way in turns]
    drops = [turn["evidence"]["stream_drops"] for turn in turns.values()]
    # With the flow hidden the model still guesses one of the four directions, and that answer loses little.
    assert sum(drop["flow"] > 0.5 for drop in drops) >= 3, drops
    assert all(drop[stream] < 0.2 for drop in drops for stream in ("rgb", "audio")), drops


def test_the_python_examples_in_the_docs_run(trained, tmp_path, monkeypatch, capsys):
    shutil.copytree(trained.work, tmp_path / "work")
    shutil.copy(trained.video, tmp_path / "clip.mp4")
    write_clips(tmp_path / "clips", CLIPS[:2])
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    shape, times, colour, sound, moment, evidence, *found = capsys.readouterr().out.splitlines()
    assert (shape, times) == ("(3, 1280)", "[0.   0.64]")
    assert (colour, sound) == (f"It is {NEW_CLIP.facts['picture']}.", f"I hear a {NEW_CLIP.facts['sound']}.")
    assert evidence.startswith("audio ")
    assert (moment.split()[0], moment.split()[2]) == ("0.0", "picture")
    assert {line.split()[0] for line in found} == {clip.name for clip in CLIPS[:2]}


def test_the_terminal_chat_has_line_editing_and_survives_an_empty_line_and_ctrl_c(trained):
    program, *arguments = trained.process_arguments("chat", "--video", trained.video)
    chat = pexpect.spawn(program, arguments, encoding="utf-8", timeout=120)
    colour = f"It is {NEW_CLIP.facts['picture']}."
    for keys, reply in [
        ("\r", "\n"),
        ("half a quest\x03", "/quit or Ctrl-D leaves"),
        ("colour is the shape?\x01What \r", colour),  # Ctrl-A goes to the line's start
        ("\x1b[A\r", "What colour is the shape?"),  # the up arrow recalls it
    ]:
        chat.expect_exact("> ")
        chat.send(keys)
        chat.expect_exact(reply)
    chat.expect_exact("> ")
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0


def test_the_conversation_keeps_its_history_until_it_is_reset(trained, monkeypatch):
    real, histories = generation.answer, []

    def answer(model, questions, *others):
        histories.append([turn.question for turn in questions[0].history])
        return real(model, questions, *others)

    monkeypatch.setattr(generation, "answer", answer)
    trained("chat", "--video", trained.video, stdin="one\n\ntwo\nthree\n/reset\nfour\n")
    assert histories == [[], ["one"], ["one", "two"], []]


def test_chat_refuses_a_file_that_is_no_video(trained, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    assert "not a video" in trained.error("chat", "--video", tmp_path / "notes.mp4", "--question", "What?")
