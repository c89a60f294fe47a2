"""The three tasks: which examples a dialogue gives, and their losses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from data.dialogues import Dialogue
from models.network import DialogueNetwork
from models.packing import Target, Tree, collate, row_index
from models.sequence import Example, SequenceBuilder, recent
from models.settings import Task, TrainSettings

_LENGTH_MULTIPLE = 16  # a CPU compiles kernels for each new shape


def examples_of(
    dialogue: Dialogue, row_count: int, with_caption: bool, builder: SequenceBuilder, settings: TrainSettings
) -> Iterator[Example]:
    caption = dialogue.caption if with_caption else ""
    turns = dialogue.answered
    if "rlm" in settings.tasks:
        for index, turn in enumerate(turns):
            yield builder.response(row_count, caption, recent(turns[:index], settings.history), turn)
    if "clm" in settings.tasks and dialogue.caption:
        yield builder.captioning(row_count, dialogue.caption)
    if "vasm" in settings.tasks and row_count > 1:
        yield builder.video_modelling(row_count, caption, turns)


def target_counts(trees: Sequence[Tree]) -> dict[Task, float]:
    """What each task's summed loss is divided by: words for `rlm` and `clm`, videos for `vasm`."""
    counts: dict[Task, float] = defaultdict(float)
    for tree in trees:
        for target in tree.targets:
            counts[target.task] += target.weight
    return counts


def summed_losses(network: DialogueNetwork, trees: Sequence[Tree]) -> dict[Task, torch.Tensor]:
    """One pass over the trees. The output layers run only where there is a target."""
    batch = collate(trees, _LENGTH_MULTIPLE).to(network.device)
    hidden = network(batch)
    by_task: dict[Task, list[tuple[int, Target]]] = defaultdict(list)
    for index, tree in enumerate(trees):
        for target in tree.targets:
            by_task[target.task].append((index, target))

    losses = {}
    for task, targets in by_task.items():
        places = torch.tensor([(index, t.node, t.token) for index, t in targets], device=network.device)
        items, nodes, tokens = places.T
        if task == "vasm":
            assert network.video is not None
            wanted = network.video.standardise(batch.rows[items, row_index(tokens)])
            each = (network.predict_rows(hidden[items, nodes]) - wanted).square().mean(dim=1)
        else:
            each = torch.nn.functional.cross_entropy(network.logits(hidden[items, nodes]), tokens, reduction="none")
        losses[task] = (each * each.new_tensor([target.weight for _, target in targets])).sum()
    return losses
