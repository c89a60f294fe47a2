"""The three tasks: which examples a dialogue gives, and their losses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.models.backbones.base import DialogueNetwork
from pipeline.models.backbones.causal import CausalNetwork
from pipeline.models.packing import Target, Tree, collate, row_index
from pipeline.models.sequence import Example, SequenceBuilder, recent
from pipeline.models.settings import Task, TrainSettings

_LENGTH_MULTIPLE = 16  # a CPU compiles kernels for each new shape


def examples_of(
    dialogue: Dialogue, row_count: int, with_caption: bool, builder: SequenceBuilder, settings: TrainSettings
) -> Iterator[Example]:
    caption = dialogue.caption if with_caption else ""
    if "rlm" in settings.tasks:
        for place, turn in enumerate(dialogue.turns):
            history = recent(dialogue.history(place), settings.history)
            for reference in turn.answers:
                example = builder.response(row_count, caption, history, Turn(turn.question, (reference,)))
                example.counts_once = settings.loss_per == "answer"
                yield example
    if "clm" in settings.tasks and dialogue.caption:
        yield builder.captioning(row_count, dialogue.caption)
    if "vasm" in settings.tasks and row_count > 1:
        yield builder.video_modelling(row_count, caption, dialogue.answered)


def target_counts(trees: Sequence[Tree]) -> dict[Task, float]:
    """What each task's summed loss is divided by: words or answers for `rlm`, words for `clm`, videos for `vasm`."""
    counts: dict[Task, float] = defaultdict(float)
    for tree in trees:
        for target in tree.targets:
            counts[target.task] += target.weight
    return counts


def summed_losses(network: DialogueNetwork, trees: Sequence[Tree]) -> dict[Task, torch.Tensor]:
    weights: dict[Task, list[float]] = defaultdict(list)
    for tree in trees:
        for target in tree.targets:
            weights[target.task].append(target.weight)
    return {task: (each * each.new_tensor(weights[task])).sum() for task, each in target_losses(network, trees).items()}


def target_losses(network: DialogueNetwork, trees: Sequence[Tree]) -> dict[Task, torch.Tensor]:
    """Each target's loss, in order, from one pass. The output layers run only where there is a target."""
    batch = collate(trees, _LENGTH_MULTIPLE).to(network.device)
    hidden = network(batch)
    by_task: dict[Task, list[tuple[int, Target]]] = defaultdict(list)
    for index, tree in enumerate(trees):
        for target in tree.targets:
            by_task[target.task].append((index, target))

    losses: dict[Task, torch.Tensor] = {}
    for task, targets in by_task.items():
        places = torch.tensor([(index, t.node, t.token) for index, t in targets], device=network.device)
        items, nodes, tokens = places.T
        if task == "vasm":
            assert isinstance(network, CausalNetwork) and network.video is not None
            wanted = network.video.standardise(batch.rows[items, row_index(tokens)])
            losses[task] = (network.predict_rows(hidden[items, nodes]) - wanted).square().mean(dim=1)
        else:
            # Answers that begin alike share nodes, each of which needs its logits only once.
            distinct, which = torch.unique(items * hidden.shape[1] + nodes, return_inverse=True)
            logits = network.logits(hidden.flatten(0, 1)[distinct])
            losses[task] = -logits.log_softmax(dim=1)[which, tokens]
    return losses
