"""Steps, validation, early stopping, curves and checkpoints for one run."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event, current_thread, main_thread
from typing import TYPE_CHECKING

import numpy as np
import torch

from pipeline import console
from pipeline.data.errors import UserError
from pipeline.device import choose_device
from pipeline.extractors.siglip import has_text_side
from pipeline.models.card import ModelCard
from pipeline.models.checkpoint import load_checkpoint, save_checkpoint
from pipeline.models.distributed import ProcessGroup
from pipeline.models.embedder_start import start_embedder
from pipeline.models.grouping import grouped
from pipeline.models.model import DialogueModel
from pipeline.models.schedule import Schedule
from pipeline.models.text_style import have_question_marks, style_of
from pipeline.models.trainer import Trainer
from pipeline.training.curves import Curves
from pipeline.training.dialogues import TrainingData
from pipeline.training.input_check import require_fit
from pipeline.training.runs import Progress, Run, RunRecord
from pipeline.training.word_vectors import word_vectors
from pipeline.workspace import Workspace

if TYPE_CHECKING:
    from pipeline.stages.run import TestSet

CHECKPOINT_EVERY_SECONDS = 120


class TrainingLoop:
    def __init__(
        self,
        workspace: Workspace,
        run: Run,
        record: RunRecord,
        data: TrainingData,
        group: ProcessGroup,
        test: "TestSet | None" = None,
    ) -> None:
        self.workspace, self.run, self.record, self.data, self.group = workspace, run, record, data, group
        self.settings = record.settings
        self.train, self.valid = grouped(data.train, self.settings), grouped(data.valid, self.settings)
        self.schedule = Schedule.plan(self.train, self.settings)
        chosen_device = choose_device(group.device)
        style = style_of(text for d in data.train for t in d.answered for text in (t.question, t.answer))
        marks = have_question_marks(turn.question for d in data.train for turn in d.answered)
        learnt = self.settings.model_copy(update={"history": data.history(self.settings)})
        torch.manual_seed(self.settings.seed)
        self.model = DialogueModel.for_training(
            ModelCard(
                settings=learnt,
                feature_set=record.feature_set,
                text_style=style,
                question_marks=marks,
                decode=record.decode,
            )
        )
        dialogues = [*data.train, *data.valid]
        require_fit(self.model, dialogues, workspace, record.feature_set, data.contents, answered_only=True)
        if test:
            contents = {name: entry.content for name, entry in test.videos.items()}
            require_fit(self.model, test.questions, workspace, test.feature_set, contents, answered_only=False)
        rows_of, offsets = None, None
        if record.feature_set:
            self.store = workspace.store(record.feature_set)
            for dialogue in {dialogue.video: dialogue for dialogue in data.valid}.values():
                self._rows(dialogue.video)  # a damaged file shows now, and not after the first epoch
            rows_of = self._rows
            # A checkpoint holds the starting values' result, but not the offsets.
            is_resumed = record.progress.step and run.checkpoint.exists()
            if self.model.network.video and (self.settings.leave_one_out or not is_resumed):
                words = partial(word_vectors, workspace, record.feature_set, chosen_device)
                asks_text_side = self.settings.zero_shot_start and has_text_side(record.feature_set)
                fitted = start_embedder(self.model, data.train, rows_of, words if asks_text_side else None)
                offsets = fitted if self.settings.leave_one_out else None
        self.trainer = Trainer(self.model, self.schedule, rows_of, chosen_device, offsets, group)

    def run_to_end(self) -> None:
        progress = Progress(steps=self.schedule.steps)
        if self.run.checkpoint.exists():
            progress = Progress.model_validate(load_checkpoint(self.trainer, self.run.checkpoint))
        if progress.best_loss is not None and not self.run.has_model():  # it was damaged, and deleted
            progress.best_loss, progress.validations_since_best, progress.validation_due = None, 0, True
        self.record.progress = progress
        self.group.begin()  # all have read the run's files before the main process changes them
        self._save_record()
        place = self.model.network.device if self.group.world_size == 1 else f"{self.group.world_size} processes"
        console.note(
            f"{'Resuming' if progress.step else 'Training'} {self.run.name} on {place} "
            f"at step {progress.step:,} of {progress.steps:,}: {console.count(len(self.data.train), 'dialogue')} "
            f"from {self.record.dialogs}, and {len(self.data.valid):,} for validation."
        )
        earlier_seconds, saved_at = progress.seconds, time.monotonic()
        curves = Curves(self.run.folder / "tensorboard", progress.step + 1) if self.group.is_main else None
        with console.Meter("Training", progress.steps, progress.step) as meter, _deferred_stop() as stop:
            while progress.validation_due or (
                progress.step < progress.steps and progress.validations_since_best < self.settings.patience
            ):
                if progress.validation_due:
                    self._validate(progress, curves, stop)
                else:
                    self._step(progress, curves, meter)
                progress.seconds = earlier_seconds + meter.seconds
                stopping = any(self.group.all_gather(stop.is_set()))
                if self.group.is_main and (stopping or time.monotonic() - saved_at > CHECKPOINT_EVERY_SECONDS):
                    save_checkpoint(self.trainer, self.run.checkpoint, progress.model_dump())
                    self.run.save(self.record)
                    saved_at = time.monotonic()
                if stopping:
                    self.group.barrier()  # a launcher ends them all as soon as one ends
                    raise KeyboardInterrupt
        if progress.step < progress.steps:
            console.note(f"Stopped early: no gain in {console.count(self.settings.patience, 'validation')}.")
        self.record.finished = True
        self._save_record()
        if self.group.is_main:
            self.run.checkpoint.unlink(missing_ok=True)

    def _save_record(self) -> None:
        if self.group.is_main:
            self.run.save(self.record)

    def _rows(self, video: str) -> np.ndarray:
        return self.store.read(self.data.contents[video]).rows

    def _step(self, progress: Progress, curves: Curves | None, meter: console.Meter) -> None:
        losses = self.trainer.step(progress.step, self.train)
        progress.step += 1
        progress.validation_due = self.schedule.validates_after(progress.step)
        if curves:
            curves.add("train", losses, progress.step)
        shown = ", ".join(f"{task} {loss:.3f}" for task, loss in losses.items())
        meter.update(progress.step, f"step {progress.step:,}/{progress.steps:,}, {shown}")

    def _validate(self, progress: Progress, curves: Curves | None, stop: Event) -> None:
        if (losses := self.trainer.validate(self.valid, lambda: any(self.group.all_gather(stop.is_set())))) is None:
            return
        progress.validation_due = False
        if not losses:
            raise UserError("The validation dialogues give these tasks nothing to predict. Pass another --valid.")
        if curves:
            curves.add("valid", losses, progress.step)
        # The other tasks are there to help the answers, so only a caption that is answered from counts too.
        wanted = ["rlm", "clm"] if self.settings.recaption else ["rlm"]
        loss = sum(value for task, value in losses.items() if task in wanted or "rlm" not in losses)
        improved = progress.best_loss is None or loss < progress.best_loss
        progress.validations_since_best = 0 if improved else progress.validations_since_best + 1
        if improved:
            progress.best_loss, progress.best_step = loss, progress.step
        if improved and self.group.is_main:
            self.model.save(self.run.model)
            self.workspace.remember(run=self.run.name)
        shown = ", ".join(f"{task} {value:.3f}" for task, value in losses.items())
        epoch = progress.step / self.schedule.epoch_steps
        console.note(f"Epoch {epoch:.3g}: validation loss {shown}{' (best so far)' if improved else ''}")


@contextmanager
def _deferred_stop() -> Iterator[Event]:
    """Ctrl-C or a scheduler's SIGTERM lets the step finish and be saved. A second Ctrl-C stops at once."""
    stop = Event()

    def request(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:  # a launcher passes on a SIGTERM that we have had already
            raise KeyboardInterrupt
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    earlier = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
