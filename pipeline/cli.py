"""The command line. Each command imports its stage when it runs, so `--help` and `status` stay quick."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from data.errors import UserError
from pipeline import console
from pipeline import options as o
from pipeline.config import Recipe, given, read_recipe
from pipeline.runs import DEFAULT_RUN, Run, find_model
from pipeline.workspace import DEFAULT_FOLDER, Workspace

if TYPE_CHECKING:
    from pipeline.extract import Outcome

app = typer.Typer(
    help="Talk about a video: extract features, train a dialogue model, chat. To resume, run a command again.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command whose user's mistakes end in a message, not a traceback."""

    @functools.wraps(function)
    def guarded(**arguments: Any) -> None:
        try:
            return function(**arguments)
        except UserError as error:
            message, code = f"Error: {error}", 1
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error
            message, code = f"Error: {cause}. Put that right and run the command again.", 1
        except KeyboardInterrupt:
            message, code = "Stopped. Run the same command again to go on.", 130
        console.note(message)
        raise typer.Exit(code)

    return app.command(function.__name__.rstrip("_"))(guarded)


def _print(as_json: bool, value: Any, text: str) -> None:
    if as_json:
        console.show_json(value)
    else:
        console.show(text)


def _print_outcome(workspace: Workspace, outcome: "Outcome", as_json: bool) -> None:
    from pipeline.status import outcome_report

    _print(as_json, *outcome_report(workspace, outcome, each=as_json))
    if outcome.failures:
        outcome.note_failures()
        raise UserError(f"{console.count(len(outcome.failures), 'file')} failed. Put that right, then run again.")


@command
def extract(
    videos: Annotated[Path, Option(metavar="DIR", help="A folder of videos, or one file.")],
    features: o.Features = None,
    streams: o.Streams = None,
    weights: o.Weights = None,
    window: o.Window = None,
    stride: o.Stride = None,
    fps: o.Fps = None,
    workers: Annotated[int | None, Option(min=1, help="Decoder processes. Default: cores - 1, at most 16.")] = None,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Turn videos into feature rows."""
    from pipeline.extract import extract
    from pipeline.feature_choice import FeatureOptions

    choice = FeatureOptions(features, streams, weights, window, stride, fps)
    _print_outcome(Workspace(work), extract(Workspace(work), videos, choice, device, workers, overwrite), as_json)


@command
def train(
    dialogs: o.Dialogs = None,
    valid: o.Valid = None,
    name: o.NewRun = None,
    setting: o.Setting = None,
    tasks: o.Tasks = None,
    recaption: o.Recaption = None,
    history: o.History = None,
    backbone: o.Backbone = None,
    epochs: o.Epochs = None,
    max_steps: o.MaxSteps = None,
    seed: o.Seed = None,
    config: o.Config = None,
    features: o.Features = None,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Train the dialogue model, or resume its training."""
    from pipeline.train import Sources, train

    workspace, recipe = Workspace(work), read_recipe(config)
    run, sources = Run(workspace.run_folder(name or DEFAULT_RUN)), Sources(dialogs, valid, features)
    if name and not config and not overwrite and run.has_work() and (earlier := run.record()):
        recipe, sources = Recipe(train=earlier.settings.model_dump()), sources.or_those_of(earlier)  # the name resumes
    flags = given(setting=setting, tasks=tasks, recaption=recaption, history=history, backbone=backbone)
    flags |= given(epochs=epochs, max_steps=max_steps, seed=seed)
    settings = recipe.under(Recipe(train=flags)).train_settings()
    progress = train(workspace, run.name, settings, sources, device, overwrite).progress
    subject = ["--video", "FILE"] if settings.uses_video else ["--caption", "TEXT"]
    _print(
        as_json,
        {"run": run.name, "model": str(run.model), **progress.model_dump()},
        f"Model: {run.model}, from step {progress.best_step:,}, with validation loss {progress.best_loss:.3f}.\n"
        f"Next: {workspace.command('chat', *subject)}",
    )


@command
def chat(
    video: Annotated[Path | None, Option(metavar="FILE", help="The clip. It is extracted if need be.")] = None,
    question: Annotated[list[str] | None, Option(metavar="TEXT", help="Ask this and exit. Repeatable.")] = None,
    caption: Annotated[str | None, Option(metavar="TEXT", help="A description of the clip.")] = None,
    run: o.TrainedRun = None,
    method: o.Method = None,
    beams: o.Beams = None,
    max_tokens: o.MaxTokens = None,
    seed: o.Seed = None,
    weights: o.Weights = None,
    device: o.Device = None,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Hold a conversation about a clip."""
    from pipeline import chat

    if not all(text.strip() for text in question or []):
        raise UserError("A --question is empty.")
    settings = Recipe(decode=given(method=method, beams=beams, max_tokens=max_tokens, seed=seed)).decode_settings()
    conversation = chat.start(Workspace(work), run, video, caption, settings, weights, device)
    turns = chat.ask_all(conversation, question) if question else chat.ask_typed(conversation, prompt=not as_json)
    if as_json:
        console.show_json(list(turns))
    else:
        for turn in turns:
            console.show(turn["answer"])


@command
def generate(
    dialogs: Annotated[Path, Option(metavar="FILE", help="Dialogues whose last questions are answered.")],
    output: Annotated[Path, Option(metavar="FILE", help="Where the answers go, in the challenge's format.")],
    run: o.TrainedRun = None,
    method: o.Method = None,
    beams: o.Beams = None,
    max_tokens: o.MaxTokens = None,
    length_bonus: o.LengthBonus = None,
    seed: o.Seed = None,
    config: o.Config = None,
    captions: Annotated[
        Literal["given", "none", "written"] | None,
        Option(help="The dialogues' captions, none, or ones that the model writes. Default: as it was trained."),
    ] = None,
    shuffle_videos: Annotated[
        bool, Option("--shuffle-videos", help="The grounding control: give each dialogue another one's video.")
    ] = False,
    every_turn: Annotated[bool, Option("--every-turn", help="Answer every question, not just the last.")] = False,
    answers_only: Annotated[bool, Option("--answers-only", help="Leave questions and history out.")] = False,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Answer a file of dialogues."""
    from data import dialogues
    from pipeline.generate import GenerateOptions, generate

    flags = given(method=method, beams=beams, max_tokens=max_tokens, length_bonus=length_bonus, seed=seed)
    options = GenerateOptions(
        read_recipe(config).under(Recipe(decode=flags)).decode_settings(), captions, shuffle_videos
    )
    questions = dialogues.read_dialogues(dialogs)
    questions = dialogues.every_turn(questions) if every_turn else questions
    model = find_model(Workspace(work), run)
    generate(
        Workspace(work),
        model,
        questions,
        output,
        options,
        device=device,
        answers_only=answers_only,
        overwrite=overwrite,
    )
    text = f"Wrote {console.count(len(questions), 'answer')} to {output}."
    _print(as_json, {"output": str(output), "answers": len(questions)}, text)


@command
def evaluate(
    answers: Annotated[Path, Option(metavar="FILE", help="Answers in the challenge's result format.")],
    references: Annotated[Path, Option(metavar="FILE", help="The challenge's references, or labelled dialogues.")],
    compare: Annotated[Path | None, Option(metavar="FILE", help="Other answers, for a paired comparison.")] = None,
    rules: o.Rules = None,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Score answers as the challenge does."""
    from data.answers import read_references
    from pipeline import evaluate

    wanted = read_references(references)
    report = evaluate.evaluate(answers, wanted, rules or evaluate.default_rules(wanted, references), compare)
    _print(as_json, report, evaluate.as_text(report, (answers.name, compare.name) if compare else ("score",)))


@command
def run(
    videos: Annotated[Path | None, Option(metavar="DIR", help="Videos to extract first.")] = None,
    dialogs: o.Dialogs = None,
    valid: o.Valid = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="Questions to score. Default: validation's.")] = None,
    references: Annotated[Path | None, Option(metavar="FILE", help="References for --test.")] = None,
    rules: o.Rules = None,
    table: Annotated[str | None, Option(help="Run each row of table1, table2, table3, table4 or a file.")] = None,
    name: o.NewRun = None,
    config: o.Config = None,
    setting: o.Setting = None,
    tasks: o.Tasks = None,
    recaption: o.Recaption = None,
    history: o.History = None,
    backbone: o.Backbone = None,
    epochs: o.Epochs = None,
    max_steps: o.MaxSteps = None,
    seed: o.Seed = None,
    method: o.Method = None,
    features: o.Features = None,
    streams: o.Streams = None,
    weights: o.Weights = None,
    window: o.Window = None,
    stride: o.Stride = None,
    fps: o.Fps = None,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Extract, train, generate and evaluate, as far as not done."""
    from pipeline import experiment, tables
    from pipeline.extract import extract
    from pipeline.feature_choice import FeatureOptions
    from pipeline.metrics import require_java
    from pipeline.train import Sources

    workspace = Workspace(work)
    flags = given(setting=setting, tasks=tasks, recaption=recaption, history=history, backbone=backbone)
    flags |= given(epochs=epochs, max_steps=max_steps, seed=seed)
    recipe = read_recipe(config).under(Recipe(train=flags, decode=given(method=method)))
    require_java()
    outcome = None
    if videos and (table or recipe.train_settings().uses_video):
        outcome = extract(workspace, videos, FeatureOptions(features, streams, weights, window, stride, fps), device)
        outcome.note_failures()
        features = outcome.feature_set.key
    inputs = experiment.Inputs(Sources(dialogs, valid, features), test, references, rules, device)
    if table:
        report = tables.run_table(workspace, table, recipe, inputs, name, overwrite)
    else:
        report = experiment.run_experiment(workspace, name or DEFAULT_RUN, recipe, inputs, overwrite)
    _print(as_json, report, tables.as_text(report) if table else experiment.as_text(report))
    if outcome and outcome.failures:
        raise typer.Exit(1)


@command
def status(
    each: Annotated[bool, Option("--each", help="List every video, however many there are.")] = False,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Show what is done, stale or failed, and what to run next."""
    from pipeline.status import as_text, status

    report = status(Workspace(work), each)
    _print(as_json, report, as_text(Workspace(work), report))


@command
def export(
    output: Annotated[Path, Option(metavar="DIR", help="Gets <stream>/<id>.npy and times/<id>.npy.")],
    features: o.Features = None,
    overwrite: o.Overwrite = False,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Write the features as .npy files."""
    from pipeline.export import export

    report = export(Workspace(work), output, features, overwrite)
    _print(
        as_json, report, f"Exported {report['features']} of {console.count(report['exported'], 'video')} to {output}."
    )


@command
def import_(
    rgb: Annotated[Path | None, Option(metavar="DIR", help="<id>.npy files, [rows, values].")] = None,
    flow: Annotated[Path | None, Option(metavar="DIR", help="Likewise.")] = None,
    audio: Annotated[Path | None, Option(metavar="DIR", help="Likewise.")] = None,
    name: Annotated[str, Option(help="The feature set's name. Give each recipe its own.")] = "imported",
    rate: Annotated[
        float | None, Option(min=0.001, help="The first stream's rows a second. Default: the challenge's.")
    ] = None,
    overwrite: o.Overwrite = False,
    work: o.Work = DEFAULT_FOLDER,
    as_json: o.Json = False,
) -> None:
    """Take in ready features, such as the challenge's."""
    from data.features import STREAMS
    from pipeline.importing import import_features

    folders = {stream: folder for stream, folder in zip(STREAMS, (rgb, flow, audio), strict=True) if folder}
    _print_outcome(Workspace(work), import_features(Workspace(work), folders, name, rate, overwrite), as_json)


@command
def demo(device: o.Device = None, work: o.Work = DEFAULT_FOLDER, as_json: o.Json = False) -> None:
    """Try the whole pipeline on clips that it makes itself."""
    from pipeline.demo import as_text, demo

    report = demo(Workspace(work), device)
    _print(as_json, report, as_text(report))


def main() -> None:
    app(prog_name="pipeline")
