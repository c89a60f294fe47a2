"""Beam search against transformers' `generate`, and the time that a follow-up question takes in `chat`."""

import statistics
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.stand_ins import ROWS
from benchmarks.timing import arguments, race, report
from pipeline.data.dialogues import read_dialogues
from pipeline.data.features import Features
from pipeline.models.card import ModelCard
from pipeline.models.decoding import decode
from pipeline.models.model import DialogueModel
from pipeline.models.packing import merge
from pipeline.models.run_conversation import RunConversation
from pipeline.models.sequence import Example, Segment
from pipeline.models.settings import DecodeSettings, TrainSettings

TOKENS_IN, TOKENS_OUT = 200, 12


@torch.inference_mode()
def one_question(dialogue):
    """Pretrained GPT-2 on words alone, which both can read. Neither may end early, so both do the same search."""
    settings = TrainSettings()
    model = DialogueModel.for_training(ModelCard(settings=settings, feature_set=None, text_style="avsd"))
    model.for_answering(torch.device("cpu"))
    plain = AutoModelForCausalLM.from_pretrained(settings.backbone)
    text = " ".join([dialogue.caption, *(f"{turn.question} {turn.answer}" for turn in dialogue.answered)])
    words, eos = list(model.builder.words(f"{text} {text}")[:TOKENS_IN]), model.builder.eos
    prompt = merge([Example(words, [Segment.USER2] * TOKENS_IN)], None)
    is_word = torch.arange(plain.config.vocab_size) != eos

    def end_on_time(tokens, scores):
        """The end of the answer is scored like any token, as in the paper."""
        return scores.masked_fill(is_word if tokens.shape[1] == TOKENS_IN + TOKENS_OUT else ~is_word, -torch.inf)

    search = {"num_beams": 5, "max_new_tokens": TOKENS_OUT + 1, "logits_processor": [end_on_time], "pad_token_id": eos}
    theirs, ours, wanted, [written] = race(
        lambda: plain.generate(torch.tensor([words]), **search)[0, TOKENS_IN:-1].tolist(),
        lambda: decode(model.network, prompt, eos, DecodeSettings(max_tokens=TOKENS_OUT, length_bonus=50)),
        rounds=3,
    )
    report("beam 5", theirs, ours, "s", f"same answer: {written.tokens == wanted}", written.tokens == wanted)


def follow_ups(folder, dialogue):
    model = DialogueModel.load(folder, torch.device("cpu"))
    widths = model.card.feature_set.widths if model.card.feature_set else []
    features = Features(ROWS[:, : sum(widths)], np.zeros((len(ROWS), 2))) if widths else None
    conversation, seconds = RunConversation(model, features, DecodeSettings(), caption=dialogue.caption), []
    for turn in dialogue.turns:
        started = time.perf_counter()
        conversation.ask(turn.question)
        seconds.append(time.perf_counter() - started)
    first, *later = seconds
    print(f"chat: first {first:.2f} s; {len(later)} follow-ups: median {statistics.median(later):.2f} s, "
          f"longest {max(later):.2f} s")  # fmt: skip


parser = arguments()
parser.add_argument("--dialogs", type=Path, required=True)
parser.add_argument("--model", type=Path, required=True, help="A trained model's folder.")
given = parser.parse_args()
one_question(read_dialogues(given.dialogs)[0])
follow_ups(given.model, read_dialogues(given.dialogs)[0])
