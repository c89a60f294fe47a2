"""A function for every command. Each returns what its command prints with `--json`; docs/python.md has examples.

Options have the flags' names. A mistake in the input raises `UserError`. Nothing is printed before `show_progress`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pipeline import console
from pipeline.catalogue.update import add_to_catalogue, find_videos
from pipeline.config import Recipe, read_recipe, validated
from pipeline.console import progress_to, show_progress
from pipeline.data.answers import read_references
from pipeline.data.errors import UserError, name_some
from pipeline.data.features import FRAMES, STREAMS, Features, Precision
from pipeline.data.store import StoredFeatures
from pipeline.data.subtitles import SubtitleFormat
from pipeline.data.timeline import Moment
from pipeline.executors.executor import Executor
from pipeline.extractors.base import RowExtractor
from pipeline.extractors.registry import register_extractor
from pipeline.extractors.video.windows import Window
from pipeline.extractors.weights import HubModel, PublishedFile
from pipeline.extras import require_extra
from pipeline.model_choice import find_model, is_starter, model_choices, usable_runs
from pipeline.models.conversation import Conversation
from pipeline.models.distributed import process_group
from pipeline.scoring.metrics import NO_JAVA, has_java
from pipeline.stages import dry_run as dry_run_stage
from pipeline.stages import evaluate as evaluate_stage
from pipeline.stages import export as export_stage
from pipeline.stages import extract as extract_stage
from pipeline.stages import generate as generate_stage
from pipeline.stages import importing, tables
from pipeline.stages import search as search_stage
from pipeline.stages import status as status_stage
from pipeline.stages import train as train_stage
from pipeline.stages.chat import CaptionSource, Model
from pipeline.stages.evaluate import Rules
from pipeline.stages.run import Inputs, run_experiment, score_model
from pipeline.stages.search import SearchIndex
from pipeline.stages.starter import Time
from pipeline.stages.survey import survey
from pipeline.stages.train import Sources
from pipeline.tracks.choice import FeatureOptions, frame_features, listed, text_tracks
from pipeline.tracks.extraction import Extraction
from pipeline.tracks.timelines import Timelines
from pipeline.training.runs import DEFAULT_RUN, Run
from pipeline.workspace import DEFAULT_FOLDER, Workspace

__all__ = [
    "Features", "HubModel", "Model", "Moment", "PublishedFile", "RowExtractor", "StoredFeatures", "UserError", "Window",
    "chat", "demo", "describe", "evaluate", "export", "extract", "extract_features", "generate", "import_features",
    "list_models", "load_model", "open_features", "open_index", "progress_to", "register_extractor", "run", "search",
    "serve", "show_progress", "status", "train",
]  # fmt: skip

Report = dict[str, Any]
PathLike = Path | str
_STARTER_OPTIONS = ("vision_model", "speech_model", "language")


def extract(
    videos: PathLike,
    features: str | type[RowExtractor] | None = None,
    *,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
    each: bool = True,
    work: PathLike = DEFAULT_FOLDER,
    device: str | None = None,
    **options: Any,
) -> Report:
    """`options` are `extractors`, `rgb_model`, `streams`, `weights`, `window`, `stride`, `fps` and `precision`.

    Videos that fail are in the report's `failures`. Without `each`, the others are listed only if they are few.
    """
    if isinstance(videos, list | tuple):
        raise UserError("`extract` takes a folder or one file. For a list of files, call `extract_features`.")
    workspace = Workspace(Path(work), skipped_downloads={} if dry_run else None)
    found, executor = find_videos(Path(videos)), Executor(device, workers, ray)
    chosen = validated(FeatureOptions, options | {"features": features}, "Option")
    extraction = Extraction.chosen(workspace, chosen, executor)
    if dry_run:
        return dry_run_stage.dry_run(found, extraction)
    if chosen.streams:
        extract_stage.note_dropped_streams(extraction)
    outcome = extract_stage.extract(found, extraction, overwrite, chosen.features)
    return status_stage.outcome_report(workspace, outcome, each)


def describe(
    videos: PathLike,
    tracks: Sequence[str] | str = ("caption", "transcript"),
    *,
    vision_model: str | None = None,
    speech_model: str | None = None,
    language: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
    work: PathLike = DEFAULT_FOLDER,
    device: str | None = None,
) -> Report:
    """`extract`, for some of the tracks caption, transcript and frames."""
    workspace, found, executor = Workspace(Path(work)), find_videos(Path(videos)), Executor(device, workers, ray)
    known, names = text_tracks(workspace, vision_model, speech_model, language), listed(tracks)
    if not names or set(names) - {*known, FRAMES}:
        raise UserError(f"--tracks {','.join(names)} is not understood. List some of {','.join([*known, FRAMES])}.")
    vision, texts = known["caption"], [track for kind, track in known.items() if kind in names]
    frames = frame_features(workspace, vision.model, vision.hub_revision) if FRAMES in names else None
    outcome = extract_stage.extract(found, Extraction(workspace, frames, texts, executor=executor), overwrite)
    described = [
        {"id": name, **{track.kind: [line.model_dump() for line in track.read(entry.content)] for track in texts}}
        for name, entry in outcome.ready.items()
    ]
    models = {name: known["transcript" if name == "transcript" else "caption"].name for name in names}
    return {"models": models, "language": known["transcript"].language, **outcome.counts, "videos": described}


def extract_features(
    video: PathLike | Sequence[PathLike],
    features: str | type[RowExtractor] | None = None,
    **options: Any,
) -> Any:
    """A file's `Features`; for a list or a folder, a list of each file's. It takes the options of `extract`."""
    workspace = Workspace(Path(options.get("work", DEFAULT_FOLDER)))
    if isinstance(video, Path | str) and Path(video).is_dir() and "dry_run" not in options:
        report = extract(video, features, **options)
        if failures := report["failures"]:
            raise UserError(f"Cannot use {name_some([f'{path} ({cause})' for path, cause in failures.items()])}.")
        stored = open_features(report["features"], work=workspace.root)
        return [stored[facts["id"]] for facts in report["videos"]]
    paths = [Path(path) for path in ([video] if isinstance(video, Path | str) else video)]
    executor = Executor(*(options.pop(name, None) for name in ("device", "workers", "ray")))
    options.pop("work", None)
    chosen = validated(FeatureOptions, options | {"features": features}, "Option")
    if absent := [str(path) for path in paths if not path.is_file()]:
        raise UserError(f"There is no file {name_some(absent)}.")
    rows = extract_stage.features_of(paths, Extraction.chosen(workspace, chosen, executor))
    return rows[0] if isinstance(video, Path | str) else rows


def open_features(features: str | None = None, *, work: PathLike = DEFAULT_FOLDER) -> StoredFeatures:
    """The stored rows of a feature set, by default the last one, as a mapping from video ids."""
    workspace = Workspace(Path(work))
    feature_set = workspace.feature_set(features)
    return StoredFeatures(workspace.store(feature_set), workspace.catalogue(feature_set).videos)


def import_features(
    *,
    name: str = "imported",
    rate: float | None = None,
    overwrite: bool = False,
    each: bool = True,
    work: PathLike = DEFAULT_FOLDER,
    **folders: PathLike,
) -> Report:
    """`folders` are some of `rgb`, `flow` and `audio`."""
    if not folders or set(folders) - set(STREAMS):
        raise UserError("Name at least one folder of .npy files with --rgb, --flow or --audio.")
    workspace, paths = Workspace(Path(work)), {stream: Path(folders[stream]) for stream in STREAMS if stream in folders}
    return status_stage.outcome_report(
        workspace, importing.import_features(workspace, paths, name, rate, overwrite), each
    )


def export(
    output: PathLike,
    features: str | None = None,
    *,
    subtitles: SubtitleFormat = "srt",
    overwrite: bool = False,
    work: PathLike = DEFAULT_FOLDER,
) -> Report:
    return export_stage.export(Workspace(Path(work)), Path(output), features, subtitles, overwrite)


def status(*, each: bool = False, work: PathLike = DEFAULT_FOLDER) -> Report:
    return status_stage.status(Workspace(Path(work)), each)


def train(
    dialogs: PathLike | None = None,
    valid: PathLike | None = None,
    *,
    run: str | None = None,
    config: PathLike | None = None,
    features: str | None = None,
    videos: PathLike | None = None,
    overwrite: bool = False,
    work: PathLike = DEFAULT_FOLDER,
    device: str | None = None,
    **settings: Any,
) -> Report:
    """`settings` are a recipe's [train] keys. Under a launcher, all but the main process get an empty report."""
    workspace, recipe = Workspace(Path(work)), read_recipe(config)
    target, sources = Run(workspace.run_folder(run or DEFAULT_RUN)), Sources(_path(dialogs), _path(valid), features)
    workspace.follow_move()
    if run and not config and not overwrite and (earlier := target.record()):  # the name means the run as it was begun
        recipe = Recipe(train=earlier.settings.model_dump(), decode=earlier.decode)
        sources = sources.with_defaults_from(target, earlier)
    chosen, decode = recipe.under(Recipe(train=settings)).train_settings(), recipe.decode_settings()
    with process_group(device) as group, console.silence(not group.is_main):
        if videos and group.is_main:
            add_to_catalogue(workspace, Path(videos))
        progress = train_stage.train(workspace, target.name, chosen, sources, group, overwrite, decode).progress
    if not group.is_main:
        return {}
    subject = ["--video", "FILE"] if chosen.uses_video else ["--caption", "TEXT"]
    command = workspace.command("chat", *subject, *(["--run", target.name] * (usable_runs(workspace)[:1] != [target])))
    return {"run": target.name, "model": str(target.model), **progress.model_dump(), "next": command}


def list_models(*, work: PathLike = DEFAULT_FOLDER) -> dict[str, str]:
    """The names that `load_model` takes, the default first, each with what a user should know of that model."""
    return model_choices(Workspace(Path(work)))


def load_model(
    run: PathLike | None = None,
    *,
    about: PathLike | None = None,
    weights: PathLike | None = None,
    vision_model: str | None = None,
    speech_model: str | None = None,
    language: str | None = None,
    work: PathLike = DEFAULT_FOLDER,
    device: str | None = None,
    **decoding: Any,
) -> Model:
    """A run's name, a model folder or "starter". `decoding` takes a recipe's [decode] keys.

    `about`, the file that will be asked about, lets the demo's model be the default for the demo's own files.
    """
    workspace, settings = Workspace(Path(work)), Recipe(decode=decoding).decode_settings()
    texts = text_tracks(workspace, vision_model, speech_model, language)
    folder = find_model(workspace, str(run) if run else None, _path(about))
    return Model(workspace, folder, texts, settings, _path(weights), device)


def chat(
    video: PathLike | None = None, caption: str = "", *, start: Time = None, end: Time = None, **options: Any
) -> Conversation:
    """A conversation to `ask` in. It takes the options of `load_model`."""
    model = load_model(about=video, **options)
    conversation = model.talk_about(video, caption, start, end)
    model.timelines.unload()  # no other video will follow
    return conversation


def open_index(
    videos: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    speech_model: str | None = None,
    language: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    work: PathLike = DEFAULT_FOLDER,
    device: str | None = None,
) -> SearchIndex:
    """An index to `search` many times: of `videos`, whose new ones are indexed first, or of the whole workspace."""
    workspace = Workspace(Path(work))
    texts = text_tracks(workspace, None, speech_model, language)
    timelines = Timelines(workspace, texts, _path(weights), Executor(device, workers, ray))
    return search_stage.open_index(timelines, _path(videos))


def search(
    text: str, videos: PathLike | None = None, *, top: int = 10, per_video: int = 1, **options: Any
) -> list[Report]:
    """It takes the options of `open_index`. Videos that fail are left out, and named in that index's `failures`."""
    search_stage.require_query(text)
    return open_index(videos, **options).search(text, top, per_video)


def generate(
    dialogs: PathLike | None = None,
    output: PathLike | None = None,
    *,
    question: Sequence[str] | str = (),
    config: PathLike | None = None,
    videos: PathLike | None = None,
    captions: CaptionSource | None = None,
    shuffle_videos: bool = False,
    every_turn: bool | None = None,
    answers_only: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """Answers a file's questions, or one or more `question`s about all `videos`. It takes `load_model`'s options."""
    if not output or bool(dialogs) == bool(question) or (question and not videos):
        raise UserError("Pass --output, with --dialogs FILE or with --videos DIR and --question TEXT.")
    if question and (captions or shuffle_videos or answers_only or every_turn is not None):
        raise UserError("--captions, --shuffle-videos, --every-turn and --answers-only go with --dialogs.")
    model = load_model(about=dialogs or videos, **read_recipe(config).decode | options)
    if not dialogs:
        return survey(
            model, Path(videos or ""), [question] if isinstance(question, str) else question, Path(output), overwrite
        )
    chosen = generate_stage.GenerateOptions(captions, shuffle_videos, answers_only, overwrite)
    return generate_stage.answer_file(
        model, Path(dialogs), _path(videos), Path(output), every_turn, chosen, options.get("run")
    )


def evaluate(
    answers: PathLike | None = None,
    references: PathLike | None = None,
    *,
    compare: PathLike | None = None,
    rules: Rules | None = None,
    run: PathLike | None = None,
    dialogs: PathLike | None = None,
    videos: PathLike | None = None,
    **options: Any,
) -> Report:
    """Scores `answers`; or what `run`, with `load_model`'s options, answers to `dialogs` or else the `references`."""
    if not references or bool(answers) == bool(run) or (compare if run else dialogs or videos):
        raise UserError("Pass --references, with --answers (and any --compare) or --run (and any --dialogs, --videos).")
    if answers:
        wanted = read_references(Path(references))
        rules = rules or evaluate_stage.default_rules(wanted, Path(references))
        return evaluate_stage.evaluate(Path(answers), wanted, rules, _path(compare))
    model = load_model(run, **options)
    if videos:
        add_to_catalogue(model.workspace, Path(videos))
    return score_model(model, Inputs(Sources(), Path(dialogs or references), Path(references), rules))


def run(
    videos: PathLike | None = None,
    dialogs: PathLike | None = None,
    *,
    valid: PathLike | None = None,
    test: PathLike | None = None,
    references: PathLike | None = None,
    rules: Rules | None = None,
    table: str | None = None,
    run: str | None = None,
    config: PathLike | None = None,
    method: str | None = None,
    overwrite: bool = False,
    work: PathLike = DEFAULT_FOLDER,
    device: str | None = None,
    **options: Any,
) -> Report:
    """`options` are `extract`'s `**options` and a recipe's [train] keys; for the starter, those of `load_model`."""
    workspace, recipe = Workspace(Path(work)), read_recipe(config)
    decode, failures = {"method": method} if method else {}, dict[str, str]()
    inputs = Inputs(Sources(_path(dialogs), _path(valid)), _path(test), _path(references), rules, device)
    if not has_java():
        console.note(NO_JAVA)
    if is_starter(workspace, run) and not table:
        if unused := set(options) - {*_STARTER_OPTIONS, "weights", "precision"}:
            raise UserError(f"The starter is not trained here, so it takes no {name_some(sorted(unused))}.")
        if videos:
            add_to_catalogue(workspace, Path(videos))
        model = load_model(run, work=work, device=device, **recipe.decode | decode | options)
        return score_model(model, inputs) | {"failures": failures}
    if unused := set(options) & set(_STARTER_OPTIONS):
        raise UserError(f"Only --run starter takes {name_some(sorted(unused))}. To fine-tune a model, pass --backbone.")
    chosen = {name: options.pop(name) for name in FeatureOptions.model_fields.keys() - {"precision"} if name in options}
    if options.get("precision") in get_args(Precision):  # training has this setting too
        chosen["precision"] = options["precision"]
    changed, features = recipe.under(Recipe(train=options, decode=decode)), chosen.get("features")
    if videos and not table and train_stage.reads_frames(workspace, changed.train_settings(), features):
        add_to_catalogue(workspace, Path(videos))
    elif videos and (table or changed.train_settings().uses_video):
        extracted = extract(videos, each=False, work=work, device=device, **chosen)
        features, failures = extracted["features"], extracted["failures"]
        console.note_failures(failures)
    inputs = replace(inputs, sources=replace(inputs.sources, features=features))
    if table:
        return tables.run_table(workspace, table, changed, inputs, run, overwrite) | {"failures": failures}
    report = run_experiment(workspace, run or DEFAULT_RUN, changed, inputs, overwrite, recipe.decode_settings())
    return report | {"failures": failures}


def serve(
    host: str = "127.0.0.1", port: int = 7860, max_upload: int = 500, share_workspace: bool = False, **options: Any
) -> None:
    """Until it is interrupted. It takes the options of `load_model`, except `run`."""
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "The page")
    from pipeline.web import server

    server.serve(host, port, max_upload, share_workspace, options)


def demo(*, work: PathLike = DEFAULT_FOLDER, device: str | None = None) -> Report:
    from pipeline.stages import demo as demo_stage  # which is written with the functions above

    return demo_stage.demo(Workspace(Path(work)), device)


def _path(path: PathLike | None) -> Path | None:
    return Path(path) if path else None
