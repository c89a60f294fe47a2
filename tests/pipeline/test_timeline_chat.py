"""The starter, search and `generate --question` on real scenes, with the real models."""

import csv
import json
import re
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

from pipeline import api
from pipeline.data.files import file_sha256
from pipeline.data.texts import Line
from pipeline.data.timeline import Moment
from pipeline.extractors.frame_tokens import FrameEncoder
from pipeline.extractors.runner import Runner
from pipeline.models import everyday
from pipeline.models.timeline_chat.viewer import Viewer
from pipeline.tracks import timelines
from tests.extractors.test_sounds import LoudnessAsBeep
from tests.media import ffmpeg

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
CLIPS = {"lifting": "v_GGSY1Qvo990.mp4", "cricket": "v_CricketShot_g04_c01.avi", "dog": "v_ZNVhz7ctTq0.mp4"}
SCENES = {"lifting": Moment(0, 14), "cricket": Moment(14, 28), "dog": Moment(28, 42)}


@pytest.fixture(scope="module")
def videos(shared, tmp_path_factory):
    """The three clips without sound, and a film of them with a spoken sentence at 0:18 and a price at 0:33."""
    folder, clips = tmp_path_factory.mktemp("scenes") / "videos", {k: shared / "clips" / v for k, v in CLIPS.items()}
    for name, clip in clips.items():
        ffmpeg("-i {clip} -an -t 6", folder / f"{name}.mp4", clip=clip)
    inputs = " ".join(f"-stream_loop -1 -t 14 -i {{{name}}}" for name in clips)
    price = "drawtext=text='Tickets cost $37':fontsize=26:fontcolor=white:box=1:boxcolor=black:boxborderw=9:x=40:y=40"
    graph = "".join(f"[{k}:v]fps=5,scale=640:360,setsar=1[v{k}];" for k in range(3))
    graph += f"[v0][v1][v2]concat=n=3,{price}:enable='between(t,32.5,34.5)';[3]adelay=18000,apad=whole_dur=42"
    voice = "-f lavfi -i \"flite=text='Our next match is in Boston.':voice=slt\""
    ffmpeg(f'{inputs} {voice} -filter_complex "{graph}" -t 42', folder / "film.mp4", **clips)
    return folder


@pytest.fixture(scope="module")
def cli(command_line, videos):
    return command_line(videos.with_name("work"))


@pytest.fixture(scope="module")
def model(cli):
    return api.load_model(vision_model=SMALL, work=cli.work)


@pytest.fixture
def chat(model, videos):
    return model.talk_about(videos / "film.mp4")


def lies_in(moment, scene):
    return moment.within(SCENES[scene]).seconds > 0.8 * moment.seconds


def test_when_how_long_and_in_which_order(chat):
    assert chat.ask("How long is this clip?") == "The video is 42 seconds long."
    assert chat.ask("When is someone playing cricket?") == "From 0:14 to 0:28."
    assert chat.ask("For how long?") == "About 14 seconds, from 0:14 to 0:28."
    assert chat.ask("Which is first, a dog or weightlifting?").startswith('First comes "weightlifting"')
    assert chat.ask("Does someone play cricket before someone lifts a barbell?").startswith("No.")
    assert chat.ask("What happens at 5:00?") == "That time is outside the video, which runs from 0:00 to 0:42."


def test_a_later_chat_does_not_encode_the_same_frames_again(model, videos, monkeypatch):
    first = model.talk_about(videos / "cricket.mp4").ask("What is happening?")
    monkeypatch.delattr(FrameEncoder, "rows")
    assert model.talk_about(videos / "cricket.mp4").ask("What is happening?") == first


def test_what_is_there_is_not_denied_and_what_is_not_there_is(chat):
    assert chat.ask("Is there a dog in the video?").startswith("Yes")
    assert lies_in(chat.moments[0], "dog")
    assert chat.ask("Does anyone bake a cake?").startswith("No")
    assert chat.ask("When does a submarine surface?").startswith("I do not see that")


def test_follow_ups_keep_their_place_until_the_history_is_cleared(chat):
    shown = []
    assert re.search("cricket|ball|player", chat.ask("What is going on at 0:26?"))
    assert lies_in(chat.moments[0], "cricket")
    assert "dog" in chat.ask("And then?", shown.append)
    assert lies_in(chat.moments[0], "dog")
    assert len(shown) > 2
    chat.ask("What happened before that?")
    assert lies_in(chat.moments[0], "cricket")
    chat.history.clear()
    assert (chat.moments, chat.place) == ([], None)


def test_a_summary_is_in_order_and_takes_stored_captions(model, videos, monkeypatch):
    film = videos / "film.mp4"
    summary = model.talk_about(film).ask("Summarise the video.")
    assert summary.startswith("0:00-")
    assert "dog" in summary.partition("-0:42: ")[2]
    lines = [Line(start_seconds=it.start_seconds, end_seconds=it.end_seconds, text=k) for k, it in SCENES.items()]
    monkeypatch.setattr(type(model.texts["caption"]), "read_any", lambda *_: lines)
    monkeypatch.setattr(Viewer, "_rows", None)
    assert model.talk_about(film).ask("Summarise the video.").endswith("-0:42: dog")


def test_facts_come_from_speech_and_from_text_on_screen(chat):
    assert chat.ask("Where is the next match?").startswith("Boston. At 0:18 someone says")
    assert chat.ask("How much are tickets?").startswith('$37. At 0:32 the screen reads: "Tickets cost $37')
    assert chat.moments[0].source == "text"
    assert chat.ask("When do they mention Boston?").startswith("At 0:18")
    assert "I find nothing about that" in chat.ask("What does she say about her salary?")


def test_start_and_end_keep_the_chat_to_a_part_and_json_has_the_moments(cli, videos):
    asked = ["--question", "How long is the video?", "--question", "Does anyone speak?"]
    length, speech = cli.json("chat", "--video", videos / "film.mp4", "--start", "0:28", "--end", 40, *asked)
    assert length["answer"] == "The chosen part is 12 seconds long."
    assert length["moments"] == [{"start_seconds": 28, "end_seconds": 40, "source": "picture", "text": ""}]
    assert speech["answer"].startswith("No")
    assert "[0:00-0:42 picture]" in cli("chat", "--video", videos / "film.mp4", *asked[:2]).stderr
    assert "ends at 0:42" in cli.error("chat", "--video", videos / "film.mp4", "--start", 99, *asked)


def test_without_the_sound_model_it_says_so_and_tries_the_download_once(chat, model, videos, cli):
    for question in ("What can you hear?", "Does a dog bark?", "When is there music?"):
        assert chat.ask(question).startswith("I cannot hear sounds other than speech. Someone speaks from 0:18")
    assert model.talk_about(videos / "dog.mp4").ask("What can you hear?") == "The video has no sound."
    failed_at = model.workspace.memory.sound_model_failed_at
    api.chat(videos / "film.mp4", work=cli.work)
    assert time.time() - 3600 < failed_at == model.workspace.memory.sound_model_failed_at


def test_the_sound_model_is_found_under_its_name_in_the_weights_folder(clock_clip, tmp_path, monkeypatch):
    (file := tmp_path / timelines.YAMNET.name).write_bytes(b"a stand-in")
    monkeypatch.setattr("pipeline.extractors.sounds.Yamnet", LoudnessAsBeep)
    options = {"vision_model": SMALL, "work": tmp_path / "work"}
    assert api.chat(clock_clip, weights=tmp_path, **options).timeline.sounds is None, "it is not the published file"
    monkeypatch.setattr(timelines, "YAMNET", replace(timelines.YAMNET, sha256=file_sha256(file)))
    chat = api.chat(clock_clip, weights=tmp_path, **options)
    assert chat.ask("What do you hear?") == "I hear beep/bleep at 0:02."
    assert chat.ask("Is there a beep?").startswith("Yes")
    assert chat.ask("Does a dog bark?") == "No, I do not hear that in the video."
    [found] = api.search("a beep", clock_clip, work=tmp_path / "work")
    assert (found["source"], found["start_seconds"]) == ("sound", 2)


def test_search_finds_pictures_speech_and_text_and_indexes_only_what_is_new(cli, videos, tmp_path, monkeypatch):
    assert "--videos DIR" in cli.error("search", "a dog")
    found = cli.json("search", "someone walks a dog", "--videos", videos, "--top", 3)
    assert {it["video"] for it in found[:2]} == {"dog", "film"}
    assert found[1]["score"] > found[2]["score"]
    [in_film] = [it for it in found if it["video"] == "film"]
    assert lies_in(Moment(in_film["start_seconds"], in_film["end_seconds"]), "dog")

    real, read = Runner.run, []
    monkeypatch.setattr(
        Runner, "run", lambda self, jobs: read.extend(path.stem for path, _ in jobs) or real(self, jobs)
    )
    index = api.open_index(videos, work=cli.work)
    assert [(it["video"], it["source"]) for it in index.search("Boston", 1)] == [("film", "speech")]
    assert [(it["source"], it["start_seconds"]) for it in index.search("ticket price", 1)] == [("text", 32)]
    assert [it["video"] for it in index.search("sport", 20, per_video=2)].count("film") == 2
    new = ffmpeg("-f lavfi -i color=red:d=2", tmp_path / "more/red.mp4")
    (tmp_path / "more/notes.mp4").write_text("no video")
    result = cli("search", "a red screen", "--videos", new.parent, "--json", code=1)
    assert [it["video"] for it in json.loads(result.stdout)] == ["red"]
    assert ("notes.mp4" in result.stderr, set(read)) == (True, {"red", "notes"})
    (unread := cli.work / f"features/screen-text-tesseract/{file_sha256(new)}.json").unlink()
    api.open_index(new, work=cli.work)
    assert unread.exists(), "text on screen is read later too, as once Tesseract is installed"
    ffmpeg("-f lavfi -i color=blue:d=2", new)
    assert "red" not in [it["video"] for it in api.search("a red screen", work=cli.work)], "the file is another now"


def test_search_reads_the_rows_of_a_siglip_set(videos, tmp_path):
    api.extract(videos / "cricket.mp4", "siglip", streams="rgb", work=tmp_path)
    assert api.search("cricket", work=tmp_path)[0]["video"] == "cricket"
    api.search("cricket", videos / "cricket.mp4", work=tmp_path)
    assert len(list(tmp_path.glob("features/rgb-*"))) == 1


def test_generate_asks_every_video_and_then_only_new_ones(cli, videos, tmp_path, monkeypatch):
    folder, output = tmp_path / "asked", tmp_path / "answers.csv"
    folder.mkdir()
    shutil.copy(videos / "dog.mp4", folder / "=dog.mp4")
    command = ["generate", "--videos", folder, "--output", output, "--vision-model", SMALL]
    command += ["--question", "Is there a dog?", "--question", "How long is the video?"]
    cli(*command)
    real, asked = api.Model.talk_about, []
    monkeypatch.setattr(api.Model, "talk_about", lambda self, it, **how: asked.append(it.path) or real(self, it, **how))
    shutil.copy(videos / "lifting.mp4", folder / "weights.mp4")
    (folder / "empty.mp4").touch()
    assert "empty.mp4" in cli(*command, code=1).stderr
    rows = list(csv.DictReader(output.read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["video"], row["answer"][:3]) for row in rows[::2]] == [("'=dog", "Yes"), ("weights", "No,")]
    assert (rows[1]["answer"], rows[1]["moments"]) == ("The video is 6 seconds long.", "0:00-0:06 picture")
    assert asked == [str(folder / "weights.mp4")]
    captions, content = (
        api.load_model(vision_model=SMALL, work=cli.work).texts["caption"],
        file_sha256(folder / "=dog.mp4"),
    )
    captions.write(content, [Line(start_seconds=0, end_seconds=6, text="A dog walks.")])
    cli(*command, code=1)
    (captions.folder / f"{content}.json").unlink()
    assert asked[1:] == [str(folder / "=dog.mp4")], "a video that has been described since is asked again"
    cli(*command[:-4], *command[-2:], code=1)
    assert "Is there a dog?" not in output.read_text(), "its own output is replaced when the questions change"
    output.write_text("my notes")
    assert "--overwrite" in cli.error(*command)
    assert "--question" in cli.error("generate", "--videos", folder, "--output", output)


def test_a_trained_run_reads_the_rows_that_a_question_is_about(cli, videos, tiny_backbone, tmp_path):
    api.extract(videos, "siglip", streams="rgb", fps=1, window=2, work=cli.work)
    (dialogs := tmp_path / "dialogs.csv").write_text("video,question,answer\ndog,what?,a dog\ncricket,what?,cricket\n")
    settings = {"backbone": str(tiny_backbone), "max_rows": 8, "max_steps": 1, "zero_shot_start": False}
    trained = api.train(dialogs, dialogs, run="small", work=cli.work, **settings)["model"]
    moved = shutil.move(cli.work / "runs", tmp_path)  # so that the starter stays the workspace's default
    model = api.load_model(trained.replace(str(cli.work / "runs"), moved), max_tokens=2, work=cli.work)
    chat = model.talk_about(videos / "film.mp4")
    for question, scene in [("What colour is the dog?", "dog"), ("What happens at 0:05?", "lifting")]:
        chat.ask(question)
        assert lies_in(chat.moments[0], scene)
    (part := model.talk_about(videos / "film.mp4", start=14, end=20)).ask("What colour is the dog?")
    assert part.moments == [Moment(14, 20)]


def test_the_kept_everyday_vectors_are_those_of_the_things(model):
    for place in (0, 500, -1):
        vector = model.timelines.encoders.picture_vector(everyday.things()[place])
        assert np.linalg.norm(vector - everyday.vectors()[place]) < 2e-3, "run scripts/precompute everyday"
