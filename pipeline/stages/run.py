"""`pipeline run`: train, generate and evaluate, each only as far as it is not done."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline import console
from pipeline.catalogue.lookup import videos_of
from pipeline.config import Recipe
from pipeline.data.answers import Item, References, labelled_references, match, read_references
from pipeline.data.catalogue import Entry
from pipeline.data.dialogues import Dialogue, every_turn
from pipeline.data.errors import UserError
from pipeline.data.features import FeatureSet
from pipeline.data.files import Document, file_sha256, key_of
from pipeline.models.distributed import ProcessGroup
from pipeline.models.settings import DecodeSettings
from pipeline.scoring.metrics import has_java
from pipeline.stages.chat import Model
from pipeline.stages.evaluate import Rules, default_rules, evaluate
from pipeline.stages.generate import GenerateOptions, choose_questions, generate
from pipeline.stages.train import Sources, plan_run, train
from pipeline.tracks.choice import text_tracks
from pipeline.training.dialogues import default_dialogs, gather, seen_in_training
from pipeline.training.runs import STARTER, Run, RunRecord
from pipeline.workspace import Workspace


@dataclass(frozen=True)
class Inputs:
    sources: Sources
    test: Path | None = None  # None: every turn of the validation dialogues
    references: Path | None = None  # None: the answers in the dialogues themselves
    rules: Rules | None = None
    device: str | None = None


@dataclass(frozen=True)
class TestSet:
    questions: list[Dialogue]
    references: References
    videos: Mapping[str, Entry]
    feature_set: FeatureSet | None  # that the questions are answered from


class _Scores(Document):
    scores: dict[str, Any]


def run_experiment(
    workspace: Workspace, name: str, recipe: Recipe, inputs: Inputs, overwrite: bool, kept: DecodeSettings | None = None
) -> dict[str, Any]:
    """`kept` is what the model keeps as its way to answer; `recipe` says how it answers this time."""
    settings, run = recipe.train_settings(), Run(workspace.run_folder(name))
    decoding = recipe.decode_settings()
    plan = plan_run(workspace, run, settings, inputs.sources, overwrite)
    # What would stop the scoring is found now, not after hours of training.
    held_out, with_history = plan.data.valid_as_filed(), plan.data.history(settings) > 0
    stored = plan.earlier.decode if plan.earlier and not plan.changes else {}
    frames = decoding.frames or stored.get("frames")
    features = plan.record.feature_set and plan.record.feature_set.with_frames(frames)
    test = _test_set(workspace, inputs, held_out, with_history, features)
    train(workspace, name, settings, inputs.sources, ProcessGroup(inputs.device), overwrite, kept, test, plan)
    model = Model(workspace, run.model, text_tracks(workspace), decoding, device=inputs.device)
    return _score(model, test, inputs, plan.record)


def score_model(model: Model, inputs: Inputs) -> dict[str, Any]:
    """Without training. With no test file, on the dialogues that a run would hold out."""
    workspace, sources, held_out = model.workspace, inputs.sources, []
    if not inputs.test:
        held_out = gather(
            workspace, None, sources.dialogs or default_dialogs(workspace), sources.valid
        ).valid_as_filed()
    test = _test_set(workspace, inputs, held_out, model.card.settings.history > 0, model.card.feature_set)
    return _score(model, test, inputs, model.record)


def _test_set(
    workspace: Workspace, inputs: Inputs, held_out: Sequence[Dialogue], with_history: bool, features: FeatureSet | None
) -> TestSet:
    if inputs.test is None:
        if inputs.references:
            raise UserError("--references goes with --test FILE, the questions that they answer.")
        questions, references = every_turn(held_out), labelled_references(held_out)
    else:
        questions = choose_questions(inputs.test, with_history)
        if not inputs.references and not any(question.turns[-1].answers for question in questions):
            raise UserError(f"The last answers in {inputs.test} are not disclosed. Pass --references FILE.")
        references = read_references(inputs.references or inputs.test)
    match([Item(q.video, q.turns[-1].index, q.turns[-1].question, ("",)) for q in questions], references, inputs.test)
    return TestSet(questions, references, videos_of(workspace, features, questions), features)


def _score(model: Model, test: TestSet, inputs: Inputs, record: RunRecord | None) -> dict[str, Any]:
    """With the grounding control beside it, where there are videos to shuffle."""
    workspace = model.workspace
    folder = model.folder.parent if model.folder else workspace.runs / STARTER
    is_own = folder.parent == workspace.runs  # nothing is written beside a model from elsewhere
    stem = f"{inputs.test.stem if inputs.test else 'validation'}-{model.decoding.method}"
    answers = (folder / "answers" if is_own else workspace.answers / key_of(model.name)) / f"{stem}.json"
    can_shuffle = model.card.feature_set and len({entry.content for entry in test.videos.values()}) > 1
    control = answers.with_name(f"{stem}-shuffled.json") if can_shuffle else None
    for path in filter(None, [answers, control]):
        generate(model, test.questions, test.videos, path, GenerateOptions(None, path == control, overwrite=True))

    rules, files = inputs.rules or default_rules(test.references, inputs.references), filter(None, [answers, control])
    key = key_of([list(map(file_sha256, files)), asdict(test.references), rules, has_java()])
    if not (saved := workspace.answers / f"{key}-scores.json").exists():
        console.note("Scoring.")
        _Scores(scores=evaluate(answers, test.references, rules, control)).write(saved)
    return {
        "run": folder.name if is_own else model.name,
        "scored_on": str(
            inputs.test or f"the validation dialogues{', which also chose the checkpoint' * bool(record)}"
        ),
        "videos_seen_in_training": seen_in_training(record, test.questions, test.videos) if inputs.test else 0,
        "answers_file": str(answers),
        "shuffled_answers_file": control and str(control),
        **_Scores.read(saved).scores,
    }
