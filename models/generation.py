"""From a video's rows and some text to answers. `generate`, `chat` and `describe` all go through here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch

from pipeline.data.dialogues import Turn
from pipeline.data.errors import UserError
from pipeline.models.conversation import OnText
from pipeline.models.decoding import KvCache, decode, next_token_scores
from pipeline.models.losses import target_losses
from pipeline.models.model import DialogueModel
from pipeline.models.packing import group_by_size, merge
from pipeline.models.sequence import Example, recent
from pipeline.models.settings import DecodeSettings

PRIOR_DISCOUNT = 0.5  # chosen from 0, 0.5 and 1 on MSR-VTT's validation clips
_SCORED_POSITIONS = 1024  # nearly each has its own logits


@dataclass(frozen=True)
class Question:
    rows: np.ndarray | None  # [T, D]; None for a text-only model
    caption: str
    history: Sequence[Turn]
    text: str
    options: Sequence[str] = ()

    @property
    def row_count(self) -> int:
        return 0 if self.rows is None else len(self.rows)


def answer(
    model: DialogueModel,
    questions: Sequence[Question],
    settings: DecodeSettings,
    kv_cache: KvCache | None = None,
    on_text: OnText | None = None,
) -> list[str]:
    """The answers, in the style of the training text; for a question with options, the likeliest as it is spelt.

    Questions that hold the same array of rows share its encoding.
    """
    arrays = {id(question.rows): question.rows for question in questions}
    fitted = {key: None if rows is None else model.fitted_rows(rows) for key, rows in arrays.items()}
    turns = model.card.settings.history
    questions = [replace(q, rows=fitted[id(q.rows)], history=recent(q.history, turns)) for q in questions]
    free = [question for question in questions if not question.options]
    prompts = [model.builder.prompt(q.row_count, q.caption, q.history, q.text) for q in free]
    written = iter(_continue(model, prompts, [question.rows for question in free], settings, kv_cache, on_text))
    scores = iter(option_scores(model, [question for question in questions if question.options]))
    return [q.options[int(next(scores).argmax())] if q.options else next(written) for q in questions]


def option_scores(model: DialogueModel, questions: Sequence[Question]) -> list[torch.Tensor]:
    """Each option's likelihood, less a share of what it has for an average video. Else common wording would win."""
    scores = option_likelihoods(model, questions)
    if not (model.network.video and questions):
        return scores
    usual = model.network.video.mean.numpy(force=True)
    average = {question.row_count: np.tile(usual, (question.row_count, 1)) for question in questions}
    priors = option_likelihoods(model, [replace(question, rows=average[question.row_count]) for question in questions])
    return [score - PRIOR_DISCOUNT * prior for score, prior in zip(scores, priors, strict=True)]


@torch.inference_mode()
def option_likelihoods(model: DialogueModel, questions: Sequence[Question]) -> list[torch.Tensor]:
    """For each question, each option's mean log-probability a token. The rows must be fitted."""
    trees, lengths = [], []
    for _, neighbours in groupby(questions, lambda question: id(question.rows)):
        about_one = list(neighbours)
        examples = [
            model.builder.response(q.row_count, q.caption, q.history, Turn(q.text, (option,)))
            for q in about_one
            for option in q.options
        ]
        trees += merge(examples, about_one[0].rows)
        lengths += [len(example.targets) for example in examples]
    losses: dict[int, torch.Tensor] = {}
    for group in group_by_size([len(tree) for tree in trees], _SCORED_POSITIONS):
        each = target_losses(model.network, [trees[index] for index in group])["rlm"].cpu()
        losses.update(zip(group, each.split([len(trees[index].targets) for index in group]), strict=True))
    if not losses:
        return []
    by_option = torch.cat([losses[index] for index in sorted(losses)]).split(lengths)
    return list(torch.stack([-part.mean() for part in by_option]).split([len(q.options) for q in questions]))


def first_word_scores(
    model: DialogueModel, question: Question, words: Sequence[str], kv_cache: KvCache | None = None
) -> list[float]:
    """The log-probability that the answer begins with each word's first token. The rows must be fitted."""
    prompt = model.builder.prompt(question.row_count, question.caption, question.history, question.text)
    scores = next_token_scores(model.network, merge([prompt], question.rows)[0], kv_cache)
    return [float(scores[model.builder.words(word)[0]]) for word in words]


def write_captions(model: DialogueModel, videos: Sequence[np.ndarray]) -> list[str]:
    if "clm" not in model.card.settings.tasks:
        raise UserError("This model has not learnt to write captions. Train one with --tasks rlm,clm.")
    fitted = [model.fitted_rows(rows) for rows in videos]
    prompts = [model.builder.caption_prompt(len(rows)) for rows in fitted]
    return _continue(model, prompts, fitted, DecodeSettings())


def _continue(
    model: DialogueModel,
    prompts: Sequence[Example],
    videos: Sequence[np.ndarray | None],
    settings: DecodeSettings,
    kv_cache: KvCache | None = None,
    on_text: OnText | None = None,
) -> list[str]:
    on_tokens = (lambda tokens: on_text(model.builder.reply(tokens, False))) if on_text else None
    settings = settings.model_copy(update={"max_tokens": min(settings.max_tokens, model.builder.answer_room)})
    trees = [merge([prompt], rows)[0] for prompt, rows in zip(prompts, videos, strict=True)]
    written = decode(model.network, trees, model.builder.eos, settings, kv_cache, on_tokens)
    return [model.builder.reply(decoded.tokens, decoded.is_cut_off) for decoded in written]
