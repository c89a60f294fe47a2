"""Has an untrained backbone learnt the AVSD test dialogues by heart?

The DSTC8 test file discloses the original answers to many DSTC7 test questions. The backbone continues each such
dialogue. The control is the other references to the same question, which were written later and were never part of
the dialogue. An original is easier even for a model that has not seen it, because its writer wrote the earlier
answers too. So run this with GPT-2 as well, whose training text is older than AVSD.
"""

import json
import random
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import arguments
from pipeline.data.answers import read_references
from pipeline.data.dialogues import read_dialogues
from pipeline.models.card import ModelCard
from pipeline.models.model import DialogueModel
from pipeline.models.packing import collate, merge
from pipeline.models.sequence import Example, Segment
from pipeline.models.settings import TrainSettings

EARLIER_TURNS = 2
LONG_WORDS = 8  # a shorter answer is often guessed

parser = arguments()
parser.add_argument("folder", type=Path, help="With the test files of DSTC7 and DSTC8, and DSTC7's references.")
parser.add_argument("--backbone", required=True)
parser.add_argument("--questions", type=int, default=300)
given = parser.parse_args()


def cases():
    """The text before an answer, and then the original answer and the other references."""
    disclosed = {d.video: d.turns for d in read_dialogues(given.folder / "test_set4DSTC8-AVSD.json")}
    for item in read_references(given.folder / "test_set4DSTC7-AVSD_multiref.json").items:
        turns = disclosed.get(item.video, ())[: item.turn + 1]
        if len(turns) == item.turn + 1 > EARLIER_TURNS and turns[-1].answers:
            written = [{"question": turn.question, "answer": turn.answer} for turn in turns[-1 - EARLIER_TURNS :]]
            before = json.dumps(written).removesuffix(json.dumps(turns[-1].answer)[1:] + "}]")
            yield before, [turns[-1].answer, *item.texts[1:]]  # the first is the original, less its shortest words


@torch.inference_mode()
def predicted_tokens(model, before, answers):
    """For each answer, which of its tokens are the model's first choice."""
    prompt, examples = [*model.builder.opening, *model.builder.encode(before)], []
    for tokens in (model.builder.encode(answer.removesuffix(" .")) for answer in answers):
        targets = dict(enumerate(tokens, start=len(prompt) - 1))
        examples.append(Example([*prompt, *tokens], [Segment.USER2] * (len(prompt) + len(tokens)), targets=targets))
    [tree] = merge(examples, None)
    hidden = model.network(collate([tree], 16))[0, [target.node for target in tree.targets]]
    is_first = model.network.logits(hidden).argmax(dim=1) == torch.tensor([target.token for target in tree.targets])
    return [part.numpy() for part in is_first.split([len(example.targets) for example in examples])]


card = ModelCard(settings=TrainSettings(backbone=given.backbone, setting="text"), feature_set=None, text_style="plain")
model = DialogueModel.pretrained(card).for_answering(torch.device("cpu"), "auto")
found = list(cases())
chosen = random.Random(0).sample(found, min(given.questions, len(found)))
rows = []
for before, answers in chosen:
    hits = zip(predicted_tokens(model, before, answers), answers, strict=True)
    each = np.array([[hit.all(), hit.all() and len(text.split()) >= LONG_WORDS, hit.mean()] for hit, text in hits])
    rows.append([each[0], each[1:].mean(axis=0)])
originals, others = 100 * np.array(rows).transpose(1, 2, 0)
print(f"{given.backbone}, on {len(chosen)} of {len(found)} questions. Per cent for the originals and for the others:")
names = ["word for word", f"word for word, with {LONG_WORDS} words or more", "tokens predicted"]
for name, original, other in zip(names, originals, others, strict=True):
    margin = 1.96 * (original - other).std(ddof=1) / len(chosen) ** 0.5
    print(f"{name}: {original.mean():.1f} and {other.mean():.1f}, {(original - other).mean():+.1f} ± {margin:.1f}")
