"""The pieces that training takes its batches from: whole dialogues, and groups of independent questions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.models.settings import TrainSettings


def grouped(dialogues: Sequence[Dialogue], settings: TrainSettings) -> list[Dialogue]:
    """Independent questions about one clip are gathered from all over the file, and share the clip's encoding.

    Many of them are cut into several groups, so that a batch holds several clips and a clip is in several batches.
    """
    if settings.references == "first":
        dialogues = [replace(d, turns=tuple(replace(t, answers=t.answers[:1]) for t in d.turns)) for d in dialogues]
    pieces: list[Dialogue] = []
    about: dict[tuple[str, str], list[Turn]] = defaultdict(list)
    for dialogue in dialogues:
        if not settings.group_answers or (settings.history and dialogue.has_history):
            pieces.append(dialogue)
        else:
            each = (replace(turn, answers=(text,)) for turn in dialogue.turns for text in turn.answers)
            about[dialogue.video, dialogue.caption] += each
    for (video, caption), turns in about.items():
        turns.sort(key=lambda turn: (turn.question, turn.answer))  # neighbours then share their first words too
        count = math.ceil(len(turns) / settings.group_answers)
        for group in range(count):
            some = turns[group * len(turns) // count : (group + 1) * len(turns) // count]
            pieces.append(Dialogue(video, caption, tuple(some), independent=True))
    return pieces
