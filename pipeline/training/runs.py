"""A training run's folder and its record. Importing this does not load torch."""

from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from pipeline import console
from pipeline.data.features import FeatureSet
from pipeline.data.files import DamagedFileError, Document
from pipeline.models.card import CARD_FILE, WEIGHTS_FILE
from pipeline.models.settings import StoredSettings
from pipeline.workspace import Workspace

DEFAULT_RUN = "default"
DEMO_RUN = "demo"
STARTER = "starter"  # as `--run`, the pretrained vision-language model


class State(IntEnum):
    """From the most to the least fit to answer."""

    FINISHED = 0
    UNRECORDED = 1  # its run.json is lost or damaged
    TRIAL = 2  # `max_steps` cut its schedule short
    UNFINISHED = 3


class Progress(BaseModel):
    step: int = 0
    steps: int = 0
    best_step: int = 0
    best_loss: float | None = None
    validations_since_best: int = 0
    validation_due: bool = False
    seconds: float = 0.0


class RunRecord(Document):
    damage_advice: ClassVar[str] = "Restore it, or train under another --run. The run's model answers without it."

    format_version: int = 3
    settings: StoredSettings
    feature_set: FeatureSet | None
    dialogs: str
    valid: str | None
    dialogues_key: str
    videos_key: str
    decode: dict[str, Any] = {}  # for the model's card
    progress: Progress = Progress()
    finished: bool = False
    has_former_defaults: bool = False  # it was begun by a release before format version 3
    split_by_name: bool = False  # earlier releases split a video run by content, and a text run by spelling
    held_out: list[str] = []  # the names of the videos that were split off for validation
    trained_on: list[str] = []  # keys of the training videos, by which a test file's are recognised


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    def record(self) -> RunRecord | None:
        return RunRecord.read(self.folder / "run.json") if (self.folder / "run.json").exists() else None

    def save(self, record: RunRecord) -> None:
        record.write(self.folder / "run.json")

    def has_model(self) -> bool:
        return (self.model / CARD_FILE).exists() and (self.model / WEIGHTS_FILE).exists()

    def has_work(self) -> bool:
        return (self.model / WEIGHTS_FILE).exists() or self.checkpoint.exists()

    def readable_record(self) -> RunRecord | None:
        """For what can be done without one."""
        with suppress(DamagedFileError):
            return self.record()
        return None

    def state(self) -> State:
        record = self.readable_record()
        if not (record.finished if record else not self.checkpoint.exists()):
            return State.UNFINISHED
        if not record:
            return State.UNRECORDED
        return State.TRIAL if record.progress.step == record.settings.max_steps else State.FINISHED

    def is_demo(self) -> bool:
        record = self.readable_record() if self.name == DEMO_RUN else None
        return bool(record and Path(record.dialogs).match("demo/videos/dialogs.json"))

    def describe(self) -> str:
        """Its name, with anything that a user should know before trusting its answers."""
        progress = record.progress if (record := self.readable_record()) else Progress()
        remarks = {
            State.TRIAL: f" (a trial of {console.count(progress.step, 'step')})",
            State.UNFINISHED: f" (unfinished: step {progress.step:,} of {progress.steps:,})",
        }
        return self.name + (" (it knows only the demo's shapes)" if self.is_demo() else remarks.get(self.state(), ""))


def all_runs(workspace: Workspace) -> list[Run]:
    runs = map(Run, sorted(workspace.runs.glob("*/")))
    return [run for run in runs if (run.folder / "run.json").exists() or run.has_work()]
