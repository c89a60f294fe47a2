"""Beam search, greedy search and nucleus sampling, batched, over a KV cache."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq

import numpy as np
import torch
from transformers import DynamicCache

from pipeline.models.backbones.base import DialogueNetwork
from pipeline.models.packing import MAX_TREE_NODES, Batch, Tree, collate, group_by_size
from pipeline.models.sequence import Example
from pipeline.models.settings import DecodeSettings

OnTokens = Callable[[list[int]], object] | None
_BATCH_POSITIONS = 6144  # of prompts and their hypotheses together
_USUAL_ANSWER_TOKENS = 20  # the few answers that run longer soon have their batch to themselves
_TELLING_TOKENS = 16  # texts that agree this far are taken to be of one dialogue; it affects only speed


@dataclass
class Decoded:
    tokens: list[int] = field(default_factory=list)  # without `[eos]`
    is_cut_off: bool = False  # the model would have gone on past `max_tokens`


class KvCache:
    """The keys and values of the last prompt about one video. A follow-up encodes only what differs from it."""

    def __init__(self) -> None:
        self.cache = DynamicCache()
        self.tokens: list[int] = []

    def take(self, prompt: Tree) -> tuple[DynamicCache, int]:
        """A cache of the prompt's known beginning, and its length. The caller says what it then holds."""
        tokens, self.tokens = self.tokens, []  # so that an interrupted pass leaves nothing behind
        known = len(list(takewhile(bool, map(eq, tokens, prompt.tokens[:-1]))))
        if not known:
            self.cache = DynamicCache()
        for layer in self.cache.layers:  # one by one: an interrupted step leaves them of unequal length
            layer.crop(known - layer.get_seq_length())
        return self.cache, known


@dataclass
class _SharedPrompts:
    """Prompts that begin alike, as one prefix tree."""

    tree: Tree
    growth: int  # the positions that one prompt's hypotheses usually add
    ends: dict[int, int] = field(default_factory=dict)  # a prompt's index -> its last node

    @property
    def size(self) -> int:
        return len(self.tree) + self.growth * len(self.ends)


def _share(prompts: Sequence[Tree], growth: int = 0) -> list[_SharedPrompts]:
    """Those about one video share its encoding. Without a video, the turns of one dialogue share its text."""
    by_beginning: dict[object, list[_SharedPrompts]] = defaultdict(list)
    for index, prompt in enumerate(prompts):
        alike = by_beginning[tuple(prompt.tokens[:_TELLING_TOKENS]) if prompt.rows is None else id(prompt.rows)]
        if not alike or alike[-1].size > MAX_TREE_NODES:
            alike.append(_SharedPrompts(Tree(prompt.rows), growth))
        alike[-1].ends[index] = alike[-1].tree.add(Example(prompt.tokens, prompt.segments))
    return [shared for alike in by_beginning.values() for shared in alike]


class _Continuations:
    """The hypotheses of several prompts, with one cache row for each tree of prompts.

    All of a tree's hypotheses are appended to its row, and a mask lets each see only its own ancestors.
    So what prompts have in common is encoded once, and the cache is never copied for a beam or reordered.
    """

    def __init__(
        self,
        network: DialogueNetwork,
        trees: Sequence[_SharedPrompts],
        kv_cache: KvCache | None,
        on_tokens: OnTokens = None,
    ) -> None:
        self.network, self.on_tokens = network, on_tokens
        self.cache, known = kv_cache.take(trees[0].tree) if kv_cache else (DynamicCache(), 0)
        batch = collate([shared.tree for shared in trees]).after(known).to(network.device)
        places = [(row, end - known) for row, shared in enumerate(trees) for end in shared.ends.values()]
        self.cache_rows, ends = torch.tensor(places, device=network.device).T  # of each prompt
        self.alive = torch.arange(len(places), device=network.device)  # the prompts that go on
        self.hidden = network(batch, self.cache)[self.cache_rows, ends][:, None]  # [B, hypotheses, H]
        if kv_cache:
            kv_cache.tokens = trees[0].tree.tokens
        self.visible = batch.visible[self.cache_rows, ends][:, None]  # [B, hypotheses, S]
        self.segments = batch.segments[self.cache_rows, ends][:, None]
        self.positions = batch.positions[self.cache_rows, ends][:, None]
        self.tokens = ends.new_empty(len(places), 1, 0)  # [B, hypotheses, written so far]

    def log_probabilities(self) -> torch.Tensor:
        """[B, hypotheses, vocabulary]"""
        return self.network.logits(self.hidden).log_softmax(dim=-1)

    def extend(self, keep: torch.Tensor, parents: torch.Tensor, tokens: torch.Tensor) -> None:
        """Drop the prompts where `keep` is false; in the others, hypothesis `parents` gains `tokens`."""
        kept, parents, tokens = keep.nonzero(), parents[keep], tokens[keep]
        self.tokens = torch.cat([self.tokens[kept, parents], tokens[..., None]], dim=2)
        if self.on_tokens and (agreed := int((self.tokens[0] == self.tokens[0, 0]).all(dim=0).cumprod(dim=0).sum())):
            self.on_tokens(self.tokens[0, 0, :agreed].tolist())
        self.alive, self.segments, self.positions = self.alive[keep], self.segments[keep], self.positions[keep] + 1
        used, rows = self.cache_rows[keep].unique(return_inverse=True)
        if len(used) <= self.cache_rows[-1]:
            self.cache.batch_select_indices(used)
        self.cache_rows = rows
        self._encode(tokens, self.visible[kept, parents])

    def _encode(self, tokens: torch.Tensor, ancestors: torch.Tensor) -> None:
        """The prompts of a cache row take a slot each in its new positions. Empty slots attend to themselves alone."""
        rows, hypotheses = self.cache_rows, tokens.shape[1]
        slots = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        row_count, slot_count = int(rows[-1]) + 1, int(slots.max()) + 1

        def in_slots(values: torch.Tensor) -> torch.Tensor:
            """[B, hypotheses, ...] -> [cache rows, slots x hypotheses, ...]"""
            empty = values.new_zeros(row_count, slot_count, *values.shape[1:])
            return empty.index_put((rows, slots), values).flatten(1, 2)

        def by_prompt(values: torch.Tensor) -> torch.Tensor:
            return values.unflatten(1, (slot_count, hypotheses))[rows, slots]

        itself = torch.eye(slot_count * hypotheses, dtype=torch.bool, device=rows.device).expand(row_count, -1, -1)
        visible = torch.cat([in_slots(ancestors), itself], dim=2)
        segments, positions = (in_slots(values.expand_as(tokens)) for values in (self.segments, self.positions))
        hidden = self.network(Batch(in_slots(tokens), segments, positions, visible, torch.empty(0)), self.cache)
        self.hidden, self.visible = by_prompt(hidden), by_prompt(visible)


@torch.inference_mode()
def decode(
    network: DialogueNetwork,
    prompts: Sequence[Tree],
    eos: int,
    settings: DecodeSettings,
    kv_cache: KvCache | None = None,
    on_tokens: OnTokens = None,
) -> list[Decoded]:
    """For each prompt, from 1 to `max_tokens` tokens. `on_tokens` gets what a lone one's hypotheses agree on."""
    assert len(prompts) <= 1 or not (kv_cache or on_tokens)
    search, hypotheses = (_beam_search, settings.beams) if settings.method == "beam" else (_single_path, 1)
    trees = _share(prompts, growth=hypotheses * min(settings.max_tokens, _USUAL_ANSWER_TOKENS))
    answers: dict[int, Decoded] = {}
    for group in group_by_size([shared.size for shared in trees], _BATCH_POSITIONS):
        state = _Continuations(network, [trees[index] for index in group], kv_cache, on_tokens)
        indices = [prompt for index in group for prompt in trees[index].ends]
        answers.update(zip(indices, search(state, [prompts[index] for index in indices], eos, settings), strict=True))
    return [answers[index] for index in range(len(prompts))]


@torch.inference_mode()
def next_token_scores(network: DialogueNetwork, prompt: Tree, kv_cache: KvCache | None = None) -> torch.Tensor:
    """Log-probabilities, [vocabulary]."""
    return _Continuations(network, _share([prompt]), kv_cache).log_probabilities()[0, 0]


def _beam_search(state: _Continuations, prompts: Sequence[Tree], eos: int, settings: DecodeSettings) -> list[Decoded]:
    """The paper's scoring: log-probability plus a bonus for each token. Any hypothesis may end at any step.

    The bonus ends after `bonus_tokens`. Without an end, a loop of likely words would beat every answer.
    """
    bonus_tokens = min(settings.bonus_tokens, settings.max_tokens)
    answers = [Decoded() for _ in prompts]
    best = torch.full((len(prompts),), -torch.inf, device=state.alive.device)
    scores = torch.zeros_like(best)[:, None]
    for length in range(settings.max_tokens + 1):
        totals = scores[..., None] + state.log_probabilities() + settings.length_bonus * (length <= bonus_tokens)
        if length:
            ended, which = totals[..., eos].max(dim=1)
            for row in (ended > best[state.alive]).nonzero()[:, 0].tolist():
                best[state.alive[row]] = ended[row]
                answers[int(state.alive[row])].tokens = state.tokens[row, which[row]].tolist()
        totals[..., eos] = -torch.inf
        scores, choices = totals.flatten(1).topk(settings.beams)
        # Even with every remaining token certain, a hypothesis can gain only the bonuses.
        keep = scores[:, 0] + max(0, settings.length_bonus) * max(0, bonus_tokens - length) > best[state.alive]
        if length == settings.max_tokens or not keep.any():
            break
        state.extend(keep, choices // totals.shape[-1], choices % totals.shape[-1])
        scores = scores[keep]
    for index in state.alive[keep].tolist():
        answers[index].is_cut_off = True
    return answers


def _single_path(state: _Continuations, prompts: Sequence[Tree], eos: int, settings: DecodeSettings) -> list[Decoded]:
    answers = [Decoded() for _ in prompts]
    # Each prompt has its own draws, so they do not depend on what else is in the batch.
    randoms = [np.random.default_rng([settings.seed, *map(abs, prompt.tokens)]) for prompt in prompts]
    for length in range(settings.max_tokens + 1):
        scores = state.log_probabilities()[:, 0]
        if not length:
            scores[:, eos] = -torch.inf
        if settings.method == "nucleus":
            draws = scores.new_tensor([randoms[index].random() for index in state.alive.tolist()])
            tokens = nucleus_sample(scores / settings.temperature, settings.top_p, draws)
        else:
            tokens = scores.argmax(dim=1)
        keep = tokens != eos
        for index, token in zip(state.alive[keep].tolist(), tokens[keep].tolist(), strict=True):
            if length < settings.max_tokens:
                answers[index].tokens.append(token)
            else:
                answers[index].is_cut_off = True
        if length == settings.max_tokens or not keep.any():
            break
        state.extend(keep, torch.zeros_like(tokens)[:, None], tokens[:, None])
    return answers


def nucleus_sample(logits: torch.Tensor, top_p: float, draws: torch.Tensor) -> torch.Tensor:
    """[B, V] and uniform `draws` [B] -> a token from the smallest set whose probability reaches `top_p`."""
    probabilities, order = logits.softmax(dim=1).sort(dim=1, descending=True)
    before = probabilities.cumsum(dim=1) - probabilities
    cumulative = (probabilities * (before < top_p)).cumsum(dim=1)
    return order.gather(1, torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:]))[:, 0]
