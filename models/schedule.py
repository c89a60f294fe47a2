"""What each training step does. Every choice follows from the seed and the step, so resuming is exact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.dialogues import Dialogue
from pipeline.models.settings import TrainSettings

_PAPER_BATCH_ANSWERS = 32
_PAPER_EPOCHS = 4
# A small data set gets smaller batches and more epochs, or the new layers have too few steps to learn.
_WANTED_STEPS = 150
_MIN_BATCH_ANSWERS = 8
_MAX_EPOCHS = 10


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    dialogue_count: int
    batch_dialogues: int
    epochs: int

    @classmethod
    def plan(cls, dialogues: Sequence[Dialogue], settings: TrainSettings) -> "Schedule":
        answers = sum(len(turn.answers) for dialogue in dialogues for turn in dialogue.turns)
        batch_answers = settings.batch_answers or min(
            _PAPER_BATCH_ANSWERS, max(_MIN_BATCH_ANSWERS, answers * _PAPER_EPOCHS // _WANTED_STEPS)
        )
        batch_dialogues = max(1, round(batch_answers * len(dialogues) / max(1, answers)))
        enough = round(_WANTED_STEPS / math.ceil(len(dialogues) / batch_dialogues))
        epochs = settings.epochs or min(_MAX_EPOCHS, max(_PAPER_EPOCHS, enough))
        return cls(settings, len(dialogues), batch_dialogues, epochs)

    @property
    def epoch_steps(self) -> int:
        return math.ceil(self.dialogue_count / self.batch_dialogues)

    @property
    def steps(self) -> int:
        planned = self.epochs * self.epoch_steps
        return min(planned, self.settings.max_steps or planned)

    def batch(self, step: int) -> list[tuple[int, bool]]:
        """The dialogues of a step, each with whether its answers see the caption."""
        epoch, place = divmod(step, self.epoch_steps)
        random = np.random.default_rng([self.settings.seed, epoch])
        order = random.permutation(self.dialogue_count)
        with_caption = random.random(self.dialogue_count) < self.settings.caption_share
        chosen = order[place * self.batch_dialogues : (place + 1) * self.batch_dialogues]
        return [(int(index), bool(with_caption[index])) for index in chosen]

    def rate_factor(self, step: int) -> float:
        """Linear warm-up, then linear decay to zero."""
        warm = int(self.settings.warmup * self.steps)
        return (step + 1) / (warm + 1) if step < warm else (self.steps - step) / (self.steps - warm)

    def validates_after(self, steps_done: int) -> bool:
        return steps_done % self.epoch_steps == 0 or steps_done == self.steps
