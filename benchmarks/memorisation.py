"""Has an untrained backbone learnt the AVSD test dialogues by heart?

The DSTC8 test file discloses the original answers to many DSTC7 test questions. The backbone is given that file's
text up to such an answer, as a crawler would have found it. The control is the other references to the same question,
which were written later and never stood in that place. An original may be easier even for a model that has not seen
it, because its writer wrote the earlier answers too. So run this with GPT-2 as well, whose training text is older.
"""

import random
import re
from itertools import islice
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

PROMPT_CHARACTERS = 400  # between two and three turns
ANSWER_OPENING = re.compile(r'"answer": *"')

parser = arguments()
parser.add_argument("folder", type=Path, help="With the test files of DSTC7 and DSTC8, and DSTC7's references.")
parser.add_argument("--backbone", required=True)
parser.add_argument("--questions", type=int, default=120)
given = parser.parse_args()


def cases():
    """The file's own text before an answer, and then the original answer and the other references."""
    path = given.folder / "test_set4DSTC8-AVSD.json"
    text, disclosed = path.read_text(), {d.video: d.turns for d in read_dialogues(path)}
    for item in read_references(given.folder / "test_set4DSTC7-AVSD_multiref.json").items:
        turns = disclosed.get(item.video, ())
        if item.turn < len(turns) and turns[item.turn].answers:
            openings = ANSWER_OPENING.finditer(text, text.index(f'"{item.video}"'))
            start = next(islice(openings, item.turn, None)).end()
            # The first reference is the original, less its shortest words.
            original, *others = (it.removesuffix(" .") for it in [turns[item.turn].answer, *item.texts[1:]])
            if text.startswith(original, start) and (others := [it for it in others if it != original]):
                yield text[start - PROMPT_CHARACTERS : start], [original, *others]


@torch.inference_mode()
def predicted_tokens(model, before, answers):
    """For each answer, which of its tokens are the model's first choice."""
    prompt, examples = [*model.builder.opening, *model.builder.encode(before)], []
    for tokens in map(model.builder.encode, answers):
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
    each = np.array([[hit.all(), hit.mean()] for hit in predicted_tokens(model, before, answers)])
    rows.append([each[0], each[1:].mean(axis=0)])
originals, others = 100 * np.array(rows).transpose(1, 2, 0)
print(f"{given.backbone}, on {len(chosen)} of {len(found)} questions. Per cent for the originals and for the others:")
for name, original, other in zip(["word for word", "tokens predicted"], originals, others, strict=True):
    margin = 1.96 * (original - other).std(ddof=1) / len(chosen) ** 0.5
    print(f"{name}: {original.mean():.1f} and {other.mean():.1f}, {(original - other).mean():+.1f} ± {margin:.1f}")
