"""The train stage: gather the data, see whether the run is new, resumed or done, and train it."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline import console
from pipeline.catalogue.lookup import with_descriptions
from pipeline.data.dialogues import Dialogue
from pipeline.data.errors import UserError
from pipeline.data.features import FeatureSet
from pipeline.data.files import key_of, remove_partials
from pipeline.data.hub import UnavailableError
from pipeline.executors.executor import Executor
from pipeline.models.distributed import ProcessGroup
from pipeline.models.settings import FORMER_DEFAULTS, DecodeSettings, TrainSettings
from pipeline.tracks.choice import frame_features, is_vision_language, text_tracks
from pipeline.tracks.extraction import Extraction
from pipeline.training.dialogues import TrainingData, default_dialogs, gather
from pipeline.training.runs import Run, RunRecord
from pipeline.workspace import Workspace, exclusive

if TYPE_CHECKING:
    from pipeline.stages.run import TestSet
    from pipeline.training.loop import TrainingLoop


@dataclass(frozen=True)
class Sources:
    """What to learn from. None stands for the workspace's default."""

    dialogs: Path | None = None
    valid: Path | None = None
    features: str | None = None

    def with_defaults_from(self, run: Run, record: RunRecord) -> "Sources":
        # Where dialogues have moved, the default is tried if the run has work: it then refuses any but its own.
        needed = [("--valid", self.valid, record.valid), ("--dialogs", self.dialogs or run.has_work(), record.dialogs)]
        for flag, given, path in needed:
            if path and not given and not Path(path).exists():
                raise UserError(f"The run was started with {path}, which has gone. Pass {flag} FILE.")
        return Sources(
            self.dialogs or (Path(record.dialogs) if Path(record.dialogs).exists() else None),
            self.valid or (Path(record.valid) if record.valid else None),
            self.features
            or (record.feature_set.key if record.feature_set and not record.feature_set.frame_tokens else None),
        )


@dataclass(frozen=True)
class Plan:
    record: RunRecord
    data: TrainingData
    earlier: RunRecord | None  # of the work that the run's folder holds
    changes: list[str]  # why that work cannot be continued


def plan_run(workspace: Workspace, run: Run, settings: TrainSettings, sources: Sources, overwrite: bool) -> Plan:
    """Whether the run is new, to be continued or to be replaced. Nothing is written."""
    earlier = (run.readable_record() if overwrite else run.record()) if run.has_work() else None
    record, data = _planned(workspace, settings, sources, earlier)
    if earlier and (earlier.format_version < 3 or earlier.has_former_defaults):
        record = _with_former_defaults(record, earlier)
    changes = _changes(earlier, record) if earlier else ["its run.json is lost"] if run.has_work() else []
    if changes and not overwrite:
        problem = "was started differently" if earlier else "holds training that cannot be continued"
        raise UserError(
            f"The run {run.name} {problem}: {'; '.join(changes)}.\n"
            "Pass --run NEW_NAME to keep it, or --overwrite to replace it."
        )
    if changes and earlier and not sources.valid:
        record, data = _planned(workspace, settings, sources, None)
    return Plan(record, data, earlier, changes)


def train(
    workspace: Workspace,
    name: str,
    settings: TrainSettings,
    sources: Sources,
    group: ProcessGroup,
    overwrite: bool = False,
    decode: DecodeSettings | None = None,
    test: "TestSet | None" = None,
    plan: Plan | None = None,
) -> RunRecord:
    """What `decode` sets becomes the model's way to answer, unless the run has begun with another.

    `test` is to be answered afterwards, and is checked with the other input. `plan` saves making it again.
    """
    run = Run(workspace.run_folder(name))

    def ready_loop(record: RunRecord, data: TrainingData) -> "TrainingLoop":
        from pipeline.training.loop import TrainingLoop

        loop = TrainingLoop(workspace, run, record, data, group, test)
        group.barrier()  # until every process has shown that it can
        return loop

    if not group.is_main:
        record, data = group.broadcast(None)
        if not record.finished:
            loop = ready_loop(record, data)
            group.barrier()
            loop.run_to_end()
        return record
    workspace.follow_move()
    plan = plan or plan_run(workspace, run, settings, sources, overwrite)
    with exclusive(run.folder, "training"):
        if plan.earlier != (run.readable_record() if run.has_work() else None):  # another command has just ended
            plan = plan_run(workspace, run, settings, sources, overwrite)
        record, data, earlier, changes = plan.record, plan.data, plan.earlier, plan.changes
        record.decode = decode.model_dump(exclude_unset=True) if decode else {}
        if earlier and not changes:  # also with --overwrite, so that the same command always resumes
            record.progress, record.finished = earlier.progress, earlier.finished and run.has_model()
            record.decode = earlier.decode
        if record.feature_set and record.feature_set.frame_tokens and not record.finished:
            executor, precision = Executor(group.device), settings.frame_precision
            frame_tokens = Extraction(workspace, record.feature_set, executor=executor, precision=precision)
            frame_tokens.require(entry.sources[0] for entry in data.videos.values())
            if test:
                if test.feature_set != record.feature_set:
                    frame_tokens = replace(frame_tokens, feature_set=test.feature_set)
                frame_tokens.require(entry.sources[0] for entry in test.videos.values())
        group.broadcast((record, data))
        if record.finished:
            console.note(f"The run {name} is already trained.")
            run.checkpoint.unlink(missing_ok=True)  # a kill may have come just before this
        else:
            loop = ready_loop(record, data)  # can fail, so it precedes any deletion
            if changes:
                console.note(f"Replacing the run {name}: {'; '.join(changes)}.")
            if changes or not earlier:
                _clear(run)
            workspace.remove_partials()
            remove_partials(run.folder)
            remove_partials(run.model)
            group.barrier()
            loop.run_to_end()
    workspace.remember(run=name)
    return record


def _planned(
    workspace: Workspace, settings: TrainSettings, sources: Sources, earlier: RunRecord | None
) -> tuple[RunRecord, TrainingData]:
    """With the split of the `earlier` run, if one is given."""
    split_by_name = not earlier or earlier.split_by_name
    feature_set = _features(workspace, settings, sources, earlier) if settings.uses_video else None
    dialogs, valid = sources.dialogs or default_dialogs(workspace), sources.valid
    data = gather(workspace, feature_set, dialogs, valid, split_by_name, earlier.held_out if earlier else ())
    if settings.descriptions:
        captions = text_tracks(workspace)["caption"]
        described = zip(data.valid, with_descriptions(workspace, data.valid_as_filed(), captions), strict=True)
        held_out = [replace(dialogue, caption=filed.caption) for dialogue, filed in described]
        data = replace(data, train=with_descriptions(workspace, data.train, captions), valid=held_out)
    if "clm" in settings.tasks and not any(dialogue.caption for dialogue in data.train):
        raise UserError(f"The task clm learns captions, and {dialogs} has none. Add them, or leave out clm.")
    if set(settings.tasks) == {"clm"} and not any(dialogue.caption for dialogue in data.valid):
        raise UserError("The task clm is validated on captions, and the validation dialogues have none. Add them.")
    record = RunRecord(
        settings=settings,
        feature_set=feature_set,
        dialogs=str(dialogs.absolute()),
        valid=valid and str(valid.absolute()),
        dialogues_key=key_of([[_learnt_from(d) for d in part] for part in (data.train, data.valid)]),
        videos_key=key_of(data.contents),
        split_by_name=split_by_name,
        held_out=[] if valid else sorted({dialogue.video for dialogue in data.valid}),
        trained_on=data.trained_on,
    )
    return record, data


def reads_frames(workspace: Workspace, settings: TrainSettings, features: str | None) -> bool:
    """Whether the backbone is a vision-language model, and no feature set is named for it to read instead."""
    if features or not settings.uses_video or settings.backbone == TrainSettings().backbone:
        return False
    try:
        return is_vision_language(settings.backbone)
    except UnavailableError as error:
        if workspace.feature_sets():  # a finished run does not need its backbone
            return False
        raise error.about(settings.backbone, "pass --backbone FOLDER") from error


def _features(workspace: Workspace, settings: TrainSettings, sources: Sources, earlier: RunRecord | None) -> FeatureSet:
    if not reads_frames(workspace, settings, sources.features):
        return workspace.feature_set(sources.features)
    if set(settings.tasks) != {"rlm"}:
        raise UserError("A vision-language model learns only to answer. Leave out --tasks.")
    same = earlier and earlier.settings.backbone == settings.backbone and earlier.feature_set
    revision = same.frame_tokens.revision if same and same.frame_tokens else None  # a run keeps to its commit
    return frame_features(workspace, settings.backbone, revision, settings.frames)


def _learnt_from(dialogue: Dialogue) -> list[Any]:
    return [dialogue.video, dialogue.caption, [(turn.question, turn.answers) for turn in dialogue.answered]]


def _with_former_defaults(record: RunRecord, earlier: RunRecord) -> RunRecord:
    """The command that began a run under other defaults still means that run."""
    unsaid = {key: value for key, value in FORMER_DEFAULTS.items() if key not in record.settings.model_fields_set}
    same = record.model_copy(
        update={"settings": record.settings.model_copy(update=unsaid), "has_former_defaults": True}
    )
    return record if _changes(earlier, same) else same


def _changes(earlier: RunRecord, now: RunRecord) -> list[str]:
    # Gradient checkpointing changes no result, so a run that ran out of memory can go on with it.
    before = dict(earlier.settings) | {"gradient_checkpointing": now.settings.gradient_checkpointing}
    changes = [f"{key} {before[key]}, now {value}" for key, value in now.settings if before[key] != value]
    if (earlier.feature_set and earlier.feature_set.key) != (now.feature_set and now.feature_set.key):
        changes.append("another feature set")
    if earlier.dialogues_key != now.dialogues_key:
        changes.append("other dialogues")
    elif earlier.videos_key != now.videos_key:
        changes.append("other videos")
    return changes


def _clear(run: Run) -> None:
    run.checkpoint.unlink(missing_ok=True)
    for folder in (run.model, run.folder / "tensorboard"):
        if folder.exists():
            shutil.rmtree(folder)
