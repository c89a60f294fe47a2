import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.data.errors import UserError
from pipeline.models.embedder_start import start_embedder
from pipeline.models.model import DialogueModel
from pipeline.models.packing import collate, merge
from pipeline.models.schedule import Schedule
from pipeline.models.settings import TrainSettings


def test_a_saved_model_works_from_another_place_with_its_normalisation(make_model, family, make_rows, tmp_path):
    model, rows = make_model(**family), 50 + 10 * make_rows(6)
    model.network.video.fit([rows])
    model.save(tmp_path / "here")
    loaded = DialogueModel.load((tmp_path / "here").rename(tmp_path / "there"), torch.device("cpu"))
    batches = [collate(merge([m.builder.prompt(6, "a shape", [], "what ?")], rows)) for m in (model, loaded)]
    assert torch.allclose(
        *(m.network.logits(m.network(b)) for m, b in zip((model, loaded), batches, strict=True)),
        atol=1e-4 if family else 1e-5,
    )
    assert loaded.card.model_copy(update={"files": None}) == model.card


def edit_json(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


def swap_two_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize(
    ("name", "spoil", "state"),
    [
        ("tokenizer.json", lambda path: edit_json(path, swap_two_tokens), "has changed"),
        ("tokenizer_config.json", lambda path: edit_json(path, lambda v: v.update(eos_token="a")), "has changed"),
        ("config.json", lambda path: edit_json(path, lambda v: v.update(n_head=2)), "has changed"),
        ("tokenizer.json", lambda path: path.write_text("{"), "has changed"),
        ("tokenizer_config.json", lambda path: path.unlink(), "has gone"),
        ("added_tokens.json", lambda path: path.write_text('{"what": 420}'), "was added"),
    ],
)
def test_a_model_refuses_another_tokeniser_or_configuration(name, spoil, state, lora_rank, make_model, tmp_path):
    make_model(lora_rank=lora_rank).save(tmp_path)
    spoil(tmp_path / name)
    with pytest.raises(UserError, match=f"{name} {state}"):
        DialogueModel.load(tmp_path, torch.device("cpu"))


def test_other_line_ends_and_a_readme_do_a_model_no_harm(model, tmp_path):
    model.save(tmp_path)
    for path in tmp_path.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "README.md").write_text("My model")
    assert DialogueModel.load(tmp_path, torch.device("cpu")).builder.words("red") == model.builder.words("red")


def test_lack_of_memory_is_not_called_damage(model, tmp_path, monkeypatch):
    model.save(tmp_path)
    monkeypatch.setattr("pipeline.models.model.load_model", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(UserError, match="too little free memory") as error:
        DialogueModel.load(tmp_path, torch.device("cpu"))
    assert "delete" not in str(error.value)


def test_streams_of_any_scale_and_width_enter_with_the_same_energy(make_model, make_rows):
    embedder, rows = make_model().network.video, make_rows(200)
    rows[:, :12] = 1000 * rows[:, :12] + 5000
    embedder.fit([rows[:50], rows[50:]])
    energy = (embedder.standardise(torch.from_numpy(rows)) * embedder.balance).square().mean(dim=0)
    assert [energy[:12].sum(), energy[12:].sum()] == pytest.approx([1, 1], abs=0.02)


def test_an_hour_of_video_is_pooled_and_its_end_is_kept(model):
    rows = np.zeros((5625, 16), np.float32)
    rows[-1] = 1
    fitted = model.fitted_rows(rows)
    assert len(fitted) == 128
    assert fitted[-1].min() > 0


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors", "tokenizer.json", "a layer"])
def test_an_incomplete_backbone_is_refused(lost, make_model, tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    if lost == "a layer":
        kept = {key: value for key, value in load_file(folder / "model.safetensors").items() if ".h.1." not in key}
        save_file(kept, folder / "model.safetensors")
    else:
        (folder / lost).unlink()
    with pytest.raises(UserError, match="Cannot load"):
        make_model(backbone=str(folder))


@given(st.integers(1, 300), st.integers(1, 10), st.integers(0, 3))
def test_each_epoch_takes_each_dialogue_once(count, turns, epoch):
    schedule = Schedule.plan([Dialogue("v", "", (Turn("q", ("a",)),) * turns)] * count, TrainSettings())
    steps = range(epoch * schedule.epoch_steps, (epoch + 1) * schedule.epoch_steps)
    assert sorted(index for step in steps for index, _ in schedule.batch(step)) == list(range(count))
    assert all(0 < schedule.rate_factor(step) <= 1 for step in range(schedule.steps))


def test_the_full_data_set_gets_the_papers_batch_and_epochs():
    schedule = Schedule.plan([Dialogue("v", "", (Turn("q", ("a",)),) * 10)] * 7659, TrainSettings())
    assert (schedule.batch_dialogues, schedule.epochs) == (3, 4)


def test_rows_start_out_near_the_words_that_are_said_about_them(make_model, make_rows):
    model, colours = make_model(), ["red", "blue", "green"]
    looks = dict(zip(colours, make_rows(3), strict=True))
    dialogues = [Dialogue(colour, "", (Turn("what ?", (f"it is {colour}",)),)) for colour in colours * 10]
    start_embedder(model, dialogues, lambda colour: looks[colour] + 0.1 * make_rows(2))
    words = model.network.backbone.get_input_embeddings().weight[[model.builder.words(c)[0] for c in colours]]
    embedded = model.network.video(torch.from_numpy(np.stack(list(looks.values()))))
    assert torch.cosine_similarity(embedded, words - words.mean(dim=0)).min() > 0.9


@pytest.mark.parametrize("count", [1, 5])
def test_dialogues_that_are_all_alike_leave_the_embedder_usable(count, make_model):
    model = make_model()
    start_embedder(model, [Dialogue("v", "", (Turn("q", ("a",)),))] * count, lambda _: np.ones((2, 16), np.float32))
    assert 0 < model.network.video.projection.weight.abs().max() < 1


def test_a_stream_that_says_nothing_about_the_answers_is_turned_down(make_model, make_rows):
    model, videos = make_model(), {str(index): make_rows(1) for index in range(40)}
    dialogues = [Dialogue(v, "", (Turn("?", ("left" if rows[0, 12] > 0 else "right",)),)) for v, rows in videos.items()]
    before = model.network.video.balance.clone()
    start_embedder(model, dialogues, videos.get)
    rgb, audio = (model.network.video.balance / before)[[0, 12]]
    assert rgb < audio == 1


def test_the_text_side_tells_the_embedder_what_few_clips_cannot(make_model, random):
    words = "red blue green yellow left right up down hum knock".split()  # noqa: SIM905
    looks = dict(zip(words, np.eye(16, dtype=np.float32), strict=False))
    videos = {f"{w} {k}": looks[w] + random.normal(0, 0.4, (1, 16)).astype(np.float32) for w in words for k in range(3)}
    dialogues = [Dialogue(video, "", (Turn("?", (video.split()[0],)),)) for video in videos]

    def nearness(encode_words):
        model = make_model()
        start_embedder(model, dialogues, videos.get, encode_words)
        places = torch.cat([word_embeddings(model, model.builder.words(word)) for word in words])
        embedded = model.network.video(torch.from_numpy(np.stack(list(looks.values()))))
        return torch.cosine_similarity(embedded, places - places.mean(dim=0)).mean()

    assert nearness(lambda asked: np.stack([looks[word][:12] for word in asked])) > nearness(None) + 0.1


def random_text_side(words):
    return np.random.default_rng(0).normal(size=(len(words), 12)).astype(np.float32)


@pytest.mark.parametrize("text_side", [None, random_text_side])
def test_with_its_offset_a_training_video_gives_away_none_of_its_own_words(text_side, make_model):
    """The rows are noise, so whatever a projection says of a video's answer is a leak."""
    colours = ["red", "blue"] * 20
    dialogues = [Dialogue(str(k), "", (Turn("q", (colour,)),)) for k, colour in enumerate(colours)]
    videos = {str(k): np.random.default_rng(k).normal(size=(1, 16)).astype(np.float32) for k in range(40)}
    model = make_model()
    offsets = start_embedder(model, dialogues, videos.get, text_side)

    def agreement(rows):
        with torch.no_grad():
            places = model.network.video(torch.from_numpy(np.concatenate(rows)).float())
            red, blue = (word_embeddings(model, model.builder.words(colour)).sum(dim=0) for colour in colours[:2])
        return np.corrcoef(places @ (red - blue), [colour == "red" for colour in colours])[0, 1]

    assert agreement(list(videos.values())) > 0.4
    assert agreement([np.hstack([rows, np.outer(*offsets[name])]) for name, rows in videos.items()]) < 0.2


def test_the_lookup_learns_what_no_linear_layer_can_and_is_saved_with_the_model(make_model, random, tmp_path):
    """A look and its opposite have the same answer."""
    looks = {"red": np.eye(16, dtype=np.float32)[0], "blue": np.eye(16, dtype=np.float32)[1]}
    plan = [(colour, sign) for colour in looks for sign in (1, -1)]
    videos = {
        f"{colour} {sign} {k}": sign * looks[colour] + random.normal(0, 0.05, (3, 16)).astype(np.float32)
        for colour, sign in plan
        for k in range(10)
    }
    model = make_model()
    start_embedder(
        model, [Dialogue(v, "", (Turn("?", (v.split()[0],)),)) for v in videos], videos.get, random_text_side
    )
    model.save(tmp_path)
    embedder = DialogueModel.load(tmp_path, torch.device("cpu")).network.video
    red, blue = (word_embeddings(model, model.builder.words(colour)).sum(dim=0) for colour in looks)
    places = embedder(torch.from_numpy(np.stack([sign * looks[colour] for colour, sign in plan])))
    assert (torch.cosine_similarity(places, red - blue) * torch.tensor([1, 1, -1, -1])).min() > 0.8


@torch.no_grad()
def word_embeddings(model, tokens):
    return model.network.backbone.get_input_embeddings()(torch.tensor(tokens))
