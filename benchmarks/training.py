"""Training with the paper's best recipe (RLM + VASM, 47 rows) against the authors' way of computing it.

Theirs is one example a turn, four to a pass, a second pass for VASM, and logits at every position.
"""

from pathlib import Path

import torch

from benchmarks.stand_ins import ROWS, paper_model, random_dialogues, untrained_model
from benchmarks.timing import arguments, race, report
from pipeline.config import read_recipe
from pipeline.data.dialogues import read_dialogues
from pipeline.models.losses import examples_of
from pipeline.models.packing import collate, merge
from pipeline.models.schedule import Schedule
from pipeline.models.trainer import Trainer

PASS_EXAMPLES = 4

parser = arguments()
parser.add_argument("--dialogs", type=Path, help="Default: random words, and an untrained GPT-2.")
parser.add_argument("--dialogues", type=int, default=3, help="Three make one step.")
parser.add_argument("--precision", default="float32", help="Ours; theirs is float32. `auto` is what `train` uses.")
parser.add_argument("--device", type=torch.device, default="cpu")
given = parser.parse_args()

settings = read_recipe("paper-vasm").train_settings().model_copy(update={"precision": given.precision})
model = (paper_model if given.dialogs else untrained_model)(settings)
dialogues = read_dialogues(given.dialogs)[: given.dialogues] if given.dialogs else random_dialogues(given.dialogues)
trainer = Trainer(model, Schedule.plan(dialogues, settings), lambda _: ROWS, given.device)
network, steps = trainer.network, range(trainer.schedule.epoch_steps)


def separate_passes(some):
    """Yields each pass's summed answer loss, its number of words, and a loss of the second pass's cost."""
    examples = [e for d in some for e in examples_of(d, len(ROWS), True, model.builder, settings) if e.task == "rlm"]
    for first in range(0, len(examples), PASS_EXAMPLES):
        chosen = examples[first : first + PASS_EXAMPLES]
        batch = collate([merge([example], ROWS)[0] for example in chosen]).to(given.device)
        labels = torch.full(batch.tokens.shape, -100)
        for row, example in zip(labels, chosen, strict=True):
            row[list(example.targets)] = torch.tensor(list(example.targets.values()))
        logits = network.logits(network(batch)).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, labels.flatten().to(given.device), reduction="sum")
        predicted = network.predict_rows(network(batch)[:, 1 : len(ROWS)]) if network.training else batch.rows[:, 1:]
        yield loss, int((labels >= 0).sum()), (predicted - batch.rows[:, 1:]).square().mean()


def authors_way():
    network.train()
    for step in steps:
        for loss, words, video_loss in separate_passes([dialogues[i] for i, _ in trainer.schedule.batch(step)]):
            (loss / words + video_loss).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).item()
        trainer.adam.step()
        trainer.adam.zero_grad()


shared = trainer.validate(dialogues[:1])["rlm"]
with torch.no_grad():
    losses, words, _ = zip(*separate_passes(dialogues[:1]), strict=True)
separate = float(sum(losses) / sum(words))
theirs, ours, *_ = race(authors_way, lambda: [trainer.step(step, dialogues) for step in steps], rounds=1)
answers = sum(len(dialogue.answered) for dialogue in dialogues)
agrees = abs(shared / separate - 1) < (1e-4 if given.precision == "float32" else 1e-2)
report("training", theirs / answers, ours / answers, "s an answer", f"loss {separate:.4f} and {shared:.4f}", agrees)
