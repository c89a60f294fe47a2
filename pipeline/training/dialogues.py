"""What a run learns from: its dialogues, their split and their videos."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pipeline import console
from pipeline.catalogue.lookup import videos_of
from pipeline.data.catalogue import Entry
from pipeline.data.dialogues import Dialogue, read_dialogues
from pipeline.data.errors import UserError, name_some
from pipeline.data.features import FeatureSet
from pipeline.data.splits import held_out_videos, video_groups, video_keys
from pipeline.models.settings import TrainSettings
from pipeline.training.runs import RunRecord
from pipeline.workspace import Workspace

VALIDATION_MARK = " (validation)"  # after the name of a video that has a namesake in the training set


@dataclass(frozen=True)
class TrainingData:
    train: list[Dialogue]
    valid: list[Dialogue]
    videos: dict[str, Entry]  # by the dialogues' names for them; empty for a text-only run
    trained_on: list[str]  # the training videos' `video_keys`

    @cached_property
    def contents(self) -> dict[str, str]:
        return _contents(self.videos)

    def history(self, settings: TrainSettings) -> int:
        """The earlier turns that the model will read. One that has never seen any would be misled by them."""
        return settings.history if any(dialogue.has_history for dialogue in self.train) else 0

    def valid_as_filed(self) -> list[Dialogue]:
        return [replace(d, video=d.video.removesuffix(VALIDATION_MARK), turns=d.answered) for d in self.valid]


def default_dialogs(workspace: Workspace) -> Path:
    if path := workspace.default_dialogs():
        return path
    videos = workspace.memory.videos
    where = f"There is no dialogs.json or dialogs.csv in {videos}" if videos else "Training needs dialogues"
    raise UserError(f"{where}. Pass --dialogs FILE; docs/dialogues.md shows the form.")


def gather(
    workspace: Workspace,
    feature_set: FeatureSet | None,
    dialogs: Path,
    valid: Path | None,
    split_by_name: bool = True,
    held_out_before: Collection[str] = (),
) -> TrainingData:
    """Without `split_by_name`, the split is that of runs which an earlier release began.

    `held_out_before` keeps a run's split, which copies that were extracted since it began would change.
    """
    dialogues = _with_answers(dialogs)
    contents = _contents(videos := videos_of(workspace, feature_set, dialogues))
    if valid:
        held_out = as_filed = _with_answers(valid)
        theirs = videos_of(workspace, feature_set, held_out)
        # Two folders can each have a video `1`.
        clashing = {name for name, it in theirs.items() if feature_set and videos.get(name, it).content != it.content}
        renamed = {name: name + VALIDATION_MARK for name in clashing}
        held_out = [replace(dialogue, video=renamed.get(dialogue.video, dialogue.video)) for dialogue in held_out]
        videos = {renamed.get(name, name): entry for name, entry in theirs.items()} | videos
    else:
        names = {dialogue.video for dialogue in dialogues}
        by_content = {name: contents[name] if feature_set else name for name in names}
        groups = video_groups(names, contents) if split_by_name else by_content
        chosen = held_out_videos(set(groups.values()))
        if held_out_before and names > set(held_out_before):
            groups, chosen = {name: name for name in names}, set(held_out_before)
        held_out = [dialogue for dialogue in dialogues if groups[dialogue.video] in chosen]
        dialogues = [dialogue for dialogue in dialogues if groups[dialogue.video] not in chosen]
    trained_on = sorted({keys[0] for keys in video_keys((d.video for d in dialogues), contents).values()})
    if valid:
        _note_overlap(trained_on, as_filed, theirs)
    return TrainingData(dialogues, held_out, videos if feature_set else {}, trained_on)


def seen_in_training(record: RunRecord | None, questions: Sequence[Dialogue], videos: Mapping[str, Entry]) -> int:
    """Warns of the questions' videos that a run was trained on, and counts them."""
    return _note_overlap(record.trained_on, questions, videos) if record else 0


def _note_overlap(trained_on: Sequence[str], dialogues: Sequence[Dialogue], videos: Mapping[str, Entry]) -> int:
    learnt, keys = set(trained_on), video_keys((dialogue.video for dialogue in dialogues), _contents(videos))
    if seen := [name for name, own in keys.items() if learnt.intersection(own)]:
        is_certain = all(name in videos and keys[name][0] in learnt for name in seen)
        console.note(
            f"Warning: {len(seen):,} of the {console.count(len(keys), 'video')} in {dialogues[0].file} "
            f"{'is' if len(seen) == 1 else 'are'} also in the training set ({name_some(seen)}), so scores on it are "
            f"too high{'' if is_certain else ', unless only the names are the same'}."
        )
    return len(seen)


def _contents(videos: Mapping[str, Entry]) -> dict[str, str]:
    return {name: entry.content for name, entry in videos.items()}


def _with_answers(path: Path) -> list[Dialogue]:
    dialogues = read_dialogues(path)
    usable = [dialogue for dialogue in dialogues if dialogue.answered]
    if not usable:
        raise UserError(f"No question in {path} has an answer, so there is nothing to learn from.")
    if unanswered := sum(dialogue.unanswered for dialogue in dialogues):
        console.note(f"{path}: left out {console.count(unanswered, 'turn')} without an answer.")
    return usable
