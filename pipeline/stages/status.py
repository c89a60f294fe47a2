"""The status stage: what is done, stale or failed, and the next command to run."""

from collections import Counter
from pathlib import Path
from typing import Any

from pipeline.data.catalogue import Catalogue, Entry
from pipeline.data.features import FeatureSet, Stream
from pipeline.data.store import FeatureStore, RowsHeader
from pipeline.model_choice import usable_runs
from pipeline.stages.extract import Outcome
from pipeline.tracks.choice import text_tracks
from pipeline.training.runs import Progress, Run, State, all_runs
from pipeline.workspace import Workspace

FEW_VIDEOS = 20  # up to this many are listed without being asked for
STATES = ("done", "pending", "stale", "failed")
_SHORT_SOUND_SECONDS = 0.5


def status(workspace: Workspace, each: bool) -> dict[str, Any]:
    sets = workspace.feature_sets()
    catalogues = {workspace.catalogue_path(known): workspace.catalogue(known) for known in [None, *sets.values()]}
    report: dict[str, Any] = {
        "workspace": str(workspace.root),
        "feature_sets": [
            _set_status(workspace, known, catalogues[workspace.catalogue_path(known)], each) for known in sets.values()
        ],
        "descriptions": {
            kind: {"model": track.model, "done": len(list(track.folder.glob("*.json")))}
            for kind, track in text_tracks(workspace, language=workspace.memory.language).items()
        },
        "failures": {path: cause for catalogue in catalogues.values() for path, cause in catalogue.failures.items()},
        "runs": [_run_status(run) for run in all_runs(workspace)],
        "default_run": next((run.name for run in usable_runs(workspace)), None),
    }
    return report | {"next": _next_command(workspace, report, sets)}


def outcome_report(workspace: Workspace, outcome: Outcome, each: bool) -> dict[str, Any]:
    """What `extract` or `import` did."""
    assert outcome.feature_set
    store = workspace.store(outcome.feature_set)
    listed = outcome.ready if each or len(outcome.ready) <= FEW_VIDEOS else {}
    return {
        "features": outcome.feature_set.key,
        "feature_set": outcome.feature_set.model_dump(),
        **outcome.counts,
        "videos": [video_facts(store, name, entry, store.headers(entry.content)) for name, entry in listed.items()],
        "next": workspace.train_command() if outcome.ready else None,
    }


def video_facts(store: FeatureStore, name: str, entry: Entry, notes: dict[Stream, RowsHeader]) -> dict[str, Any]:
    times = store.read_times(entry.content)
    facts: dict[str, Any] = {"id": name, "rows": len(times), "seconds": float(times[-1, 1])}
    if "rgb" in notes and (labels := notes["rgb"].labels):
        facts["labels"] = labels
    if "audio" in notes and (heard := notes["audio"].sound_seconds) is not None:
        facts["sound"] = "none" if not heard else "short" if heard < times[-1, 1] - _SHORT_SOUND_SECONDS else "whole"
    return facts


def _run_status(run: Run) -> dict[str, Any]:
    record = run.readable_record()
    progress = record.progress if record else Progress()
    facts = {"name": run.name, "finished": run.state() != State.UNFINISHED, "has_record": bool(record)}
    facts["trial"] = run.state() == State.TRIAL
    return facts | progress.model_dump()


def _set_status(workspace: Workspace, feature_set: FeatureSet, catalogue: Catalogue, each: bool) -> dict[str, Any]:
    store = workspace.store(feature_set)
    states, videos = Counter[str](), []
    to_do: Counter[str] = Counter()  # by the folder that was extracted
    for name, entry in catalogue.videos.items():
        if entry.is_stale():
            state = "stale"
        elif len(notes := store.headers(entry.content)) < len(store.tracks):
            state = "failed" if entry.path in catalogue.failures else "pending"
        else:
            state = "done"
            videos.append(video_facts(store, name, entry, notes))
        states[state] += 1
        if state in ("stale", "pending") and not entry.is_gone():
            to_do[str(entry.folder)] += 1
    sounds = Counter(video.get("sound") for video in videos)
    return {
        "key": feature_set.key,
        "in_use": feature_set.key == workspace.memory.feature_set,
        **feature_set.model_dump(),
        **{state: states[state] for state in STATES},
        "no_sound": sounds["none"],
        "short_sound": sounds["short"],
        "folders_to_do": list(to_do),
        **({"videos": videos} if each or len(videos) <= FEW_VIDEOS else {}),
    }


def _next_command(workspace: Workspace, report: dict[str, Any], sets: dict[str, FeatureSet]) -> str:
    for part in report["feature_sets"]:
        if part["in_use"] and workspace.memory.videos in part["folders_to_do"]:
            return workspace.command_to_make(sets[part["key"]], workspace.memory.videos)
    for run in report["runs"]:
        if run["has_record"] and not run["finished"]:
            return workspace.command("train", "--run", run["name"])
    if report["default_run"]:
        return workspace.command("chat", "--video", "FILE")
    if report["runs"] and workspace.is_in_demo(Path(workspace.memory.videos or "")):
        return workspace.command("extract", "--videos", "DIR")
    return workspace.train_command() if sets else workspace.command("extract", "--videos", "DIR")
