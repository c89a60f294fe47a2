"""The generate stage: answers to a file's questions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from importlib.metadata import version
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from pipeline import console
from pipeline.catalogue.lookup import videos_of, with_descriptions
from pipeline.catalogue.update import add_to_catalogue
from pipeline.data.answers import answer_file_bytes, result_entries
from pipeline.data.catalogue import Entry, HashedFile
from pipeline.data.dialogues import Dialogue, every_turn, last_turns, read_dialogues, turns_to_answer
from pipeline.data.errors import UnusableVideoError, UserError
from pipeline.data.features import Precision
from pipeline.data.files import Document, key_of
from pipeline.data.output_files import require_free, write_output
from pipeline.data.spreadsheets import OFFICE_SUFFIXES
from pipeline.data.store import FeatureStore
from pipeline.device import choose_device
from pipeline.models.card import WEIGHTS_FILE
from pipeline.stages.chat import CaptionSource, Model
from pipeline.tracks.choice import weight_finder
from pipeline.training.dialogues import seen_in_training

CHUNK, STARTER_CHUNK = 128, 8  # the most questions between saves


@dataclass(frozen=True)
class GenerateOptions:
    captions: CaptionSource | None = None  # None: as the model was trained
    shuffle_videos: bool = False
    answers_only: bool = False
    overwrite: bool = False


class Answers(Document):
    """The answers so far, video by video, and the captions that the model wrote for them."""

    answers: list[str] = []
    captions: dict[str, str] = {}  # by the video's content


def choose_questions(path: Path, with_history: bool, every: bool | None = None) -> list[Dialogue]:
    """One dialogue for each question to answer: every turn, the last ones, or with None what the file asks."""
    dialogues = read_dialogues(path)
    if every is None:
        questions = turns_to_answer(dialogues, with_history)
    else:
        questions = every_turn(dialogues) if every else last_turns(dialogues)
    if len(questions) < (total := sum(len(dialogue.turns) for dialogue in dialogues)):
        console.note(
            f"Answering {len(questions):,} of the {total:,} questions in {path}: the others come before their "
            "dialogue's last. `generate --every-turn` answers all."
        )
    return questions


def answer_file(
    model: Model,
    dialogs: Path,
    videos: Path | None,
    output: Path,
    every: bool | None,
    options: GenerateOptions,
    run: object,
) -> dict[str, object]:
    """`run` is the model's name, if the user gave one."""
    workspace = model.workspace
    if not (model.folder or run):  # hours of the starter's answers are no stand-in for a trained run's
        raise UserError(
            f"There is no trained model for these questions in {workspace.root}.\n"
            f"Run `{workspace.train_command()}` after `extract`, or name one with --run, such as --run starter."
        )
    if videos:
        add_to_catalogue(workspace, videos)
    questions = choose_questions(dialogs, model.card.settings.history > 0, every)
    feature_set = model.card.feature_set
    if feature_set and not (model.card.reads_frames or feature_set.key in workspace.feature_sets()):
        workspace.store(feature_set).register()  # so that `extract --features KEY` knows a model's from elsewhere
    found = videos_of(workspace, feature_set, questions)
    generate(model, questions, found, output, options)
    seen = seen_in_training(model.record, questions, found)
    return {"output": str(output), "answers": len(questions), "model": model.name, "videos_seen_in_training": seen}


def generate(
    model: Model, dialogues: Sequence[Dialogue], videos: Mapping[str, Entry], output: Path, options: GenerateOptions
) -> list[str]:
    """`videos` are those that the dialogues name."""
    workspace, feature_set, source = model.workspace, model.card.feature_set, model.caption_source(options.captions)
    require_answer_path(output)
    if not feature_set and (options.shuffle_videos or source == "written"):
        raise UserError("This is a text-only model, so there is no video to shuffle or to write a caption from.")
    if source == "described":
        dialogues = with_descriptions(workspace, dialogues, model.texts["caption"])
    contents = {name: entry.content for name, entry in videos.items()} if feature_set else {}
    if options.shuffle_videos:
        contents = shuffled(contents, model.decoding.seed)

    # Keyed by all that decides the answers, so that the same command resumes and no other does.
    recipe: dict[str, object] = {
        "decode": _decoding_used(model),
        "captions": source,
        "shuffled_videos": options.shuffle_videos,
    }
    order = _video_by_video(dialogues)
    queue = [dialogues[place] for place in order]
    asked = [[d.video, d.caption, [astuple(turn) for turn in d.turns]] for d in queue]
    key = key_of([_model_key(model), recipe, contents, asked, *_rounded_rows(model, contents.values())])
    recipe |= {"model": model.name, "key": key}
    workspace.remove_partials()
    saved = workspace.answers / f"{key}.json"
    done = Answers.read_or_new(saved)

    def as_filed() -> list[str]:
        return [answer for _, answer in sorted(zip(order, done.answers, strict=True))]

    def content(answers_only: bool) -> bytes:
        entries = result_entries(dialogues, as_filed(), answers_only)
        for entry in entries if source == "written" else ():
            entry["written_caption"] = done.captions[contents[entry["image_id"]]]
        return answer_file_bytes(output, entries, recipe)

    def is_ours() -> bool:
        return len(done.answers) == len(dialogues) and output.read_bytes() in map(content, (False, True))

    require_free(output, options.overwrite, is_ours)
    if len(done.answers) < len(dialogues):
        from pipeline.training.input_check import require_fit

        files = {entry.content: entry.sources[0] for entry in videos.values()}
        if model.card.reads_frames and (causes := model.extract(list(files.values()))):
            raise UnusableVideoError(files[min(causes)].path, causes[min(causes)])
        if model.folder:
            require_fit(model.loaded, queue[len(done.answers) :], workspace, feature_set, contents, answered_only=False)
        with console.Meter("Answering", len(dialogues), len(done.answers)) as meter:
            while chunk := _next_chunk(queue[len(done.answers) :], CHUNK if model.folder else STARTER_CHUNK):
                if model.folder:
                    _answer_chunk(model, chunk, contents, source, done)
                else:
                    done.answers += _starter_answers(model, chunk, [files[contents[d.video]] for d in chunk], source)
                done.write(saved)
                meter.update(len(done.answers), f"{len(done.answers):,}/{len(dialogues):,} questions")
        require_free(output, options.overwrite, is_ours)  # answering can take hours

    write_output(output, content(options.answers_only))
    return as_filed()


def require_answer_path(output: Path) -> None:
    if output.suffix.lower() in OFFICE_SUFFIXES:
        raise UserError(f"{output.suffix} files are not written. Name the output .csv, which any spreadsheet opens.")
    if output.is_dir() or any(map(Path.is_file, output.parents)):
        raise UserError(f"{output} is a folder, or is not in one. Name a file for --output.")


def answering_key(model: Model) -> object:
    """All about a model that decides its answers."""
    return [_model_key(model), _decoding_used(model)]


def shuffled(contents: dict[str, str], seed: int) -> dict[str, str]:
    """The grounding control: each video is replaced by another one, never by itself."""
    order = np.random.default_rng(seed).permutation(sorted(set(contents.values()))).tolist()
    if len(order) < 2:
        raise UserError("Shuffling needs dialogues about at least two different videos.")
    other = dict(zip(order, order[1:] + order[:1], strict=True))
    return {name: other[content] for name, content in contents.items()}


def _video_by_video(dialogues: Sequence[Dialogue]) -> list[int]:
    """Their places, in the order in which they are answered: neighbours share their video's encoding."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, dialogue in enumerate(dialogues):
        places[dialogue.video].append(place)
    return list(chain.from_iterable(places.values()))


def _next_chunk(queue: Sequence[Dialogue], size: int) -> Sequence[Dialogue]:
    """It ends with a video's last question, unless that video alone has more than fit."""
    ends = (end for end in range(size, 0, -1) if end >= len(queue) or queue[end].video != queue[end - 1].video)
    return queue[: next(ends, size)]


def _model_key(model: Model) -> object:
    if not model.folder:  # the starter is known by the tracks that it reads, whose keys include its weights
        passes = [model.extraction, model.timelines.looking, model.timelines.listening]
        tracks = [track.folder.name for its in passes for track in its.store.tracks.values()]
        return [version("video-dialogue-pipeline"), tracks, model.starter.frame_count]
    with weight_finder(model.workspace) as finder:
        return finder.hashed((model.folder / WEIGHTS_FILE).absolute()).sha256


def _rounded_rows(model: Model, contents: Iterable[str]) -> list[str]:
    """The videos whose rows an extraction in float32 would replace, which may change their answers."""
    if not (model.folder and model.card.feature_set):
        return []
    exact = FeatureStore(model.workspace.features, model.card.feature_set, "float32")
    rounded = {content for content in set(contents) if exact.missing(content)}
    if model.card.reads_frames and _precision_used(model, model.card.settings.frame_precision) == "float32":
        # Tokens that it lacks are about to be made, and exactly.
        rounded = {content for content in rounded if not model.extraction.store.missing(content)}
    return sorted(rounded)


def _decoding_used(model: Model) -> dict[str, object]:
    return model.decoding.model_dump(exclude_none=True) | {
        "precision": _precision_used(model, model.decoding.precision)
    }


def _precision_used(model: Model, precision: Precision) -> str:
    """What it comes to on this machine."""
    if precision != "auto":
        return precision
    from pipeline.data.packed_weights import has_bfloat16

    return "bfloat16" if has_bfloat16(choose_device(model.device)) else "float32"


def _answer_chunk(
    model: Model, dialogues: Sequence[Dialogue], contents: dict[str, str], source: CaptionSource, done: Answers
) -> None:
    from pipeline.models.generation import Question, answer, write_captions

    keys = [contents.get(dialogue.video, "") for dialogue in dialogues]
    store = model.workspace.store(model.card.feature_set) if model.card.feature_set else None
    rows, selectors = {}, {}
    for key, features in ((key, store.read(key)) for key in dict.fromkeys(keys)) if store else ():
        rows[key], selectors[key] = model.loaded.fitted_rows(features.rows), model.selector(features)
    if source == "written":
        new = [key for key in rows if key not in done.captions]
        done.captions.update(zip(new, write_captions(model.loaded, [rows[key] for key in new]), strict=True))
    questions = []
    for key, dialogue in zip(keys, dialogues, strict=True):
        caption = dialogue.caption if source in ("given", "described") else done.captions.get(key, "")
        *history, last = dialogue.turns
        read = selector.rows_after(history, last.question).rows if (selector := selectors.get(key)) else rows.get(key)
        questions.append(Question(read, caption, history, last.question, tuple(filter(None, last.options))))
    done.answers += answer(model.loaded, questions, model.decoding)


def _starter_answers(
    model: Model, dialogues: Sequence[Dialogue], videos: Sequence[HashedFile], source: CaptionSource
) -> list[str]:
    from pipeline.models.timeline_chat.conversation import TimelineConversation

    answers = []
    for video, about_it in groupby(zip(videos, dialogues, strict=True), lambda pair: pair[0]):
        chat = model.talk_about(video, keeps_looks=False)
        assert isinstance(chat, TimelineConversation)
        for _, dialogue in about_it:
            *chat.history, last = dialogue.turns
            chat.caption, options = dialogue.caption * (source != "none"), tuple(filter(None, last.options))
            answers.append(chat.choose(last.question, options) if options else chat.ask(last.question))
    return answers
