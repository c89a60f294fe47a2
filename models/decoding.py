"""Beam search, greedy search and nucleus sampling, batched, over a KV cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import eq

import numpy as np
import torch
from transformers import DynamicCache

from pipeline.models.backbones.base import DialogueNetwork
from pipeline.models.packing import Batch, Tree, collate
from pipeline.models.settings import DecodeSettings

OnTokens = Callable[[list[int]], object] | None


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


def _after_videos(network: DialogueNetwork, prompts: Sequence[Tree]) -> tuple[DynamicCache, list[int], Batch]:
    """Encode each video once, however many prompts are about it.

    Returns a cache with a row for each prompt, how many of each prompt's positions it holds, and the other positions.
    """
    cache, videos = DynamicCache(), {id(prompt.rows): prompt for prompt in prompts}
    if len(videos) == len(prompts) or any(prompt.rows is None for prompt in prompts):
        return cache, [0] * len(prompts), collate(prompts)
    network(collate([prompt.part(0, prompt.video_end) for prompt in videos.values()]).to(network.device), cache)
    cache.batch_select_indices(torch.tensor([list(videos).index(id(p.rows)) for p in prompts], device=network.device))
    known = [prompt.video_end for prompt in prompts]
    rest = collate([prompt.part(start) for prompt, start in zip(prompts, known, strict=True)])
    sees_video = (torch.arange(max(known)) < torch.tensor(known)[:, None, None]).expand(-1, rest.tokens.shape[1], -1)
    return cache, known, replace(rest, visible=torch.cat([sees_video, rest.visible], dim=2))


class _Continuations:
    """The hypotheses of several prompts, with one cache row a prompt.

    All of a prompt's hypotheses are appended to its row, and a mask lets each see only its own ancestors.
    So the prompt is encoded once, and the cache is never copied for a beam or reordered.
    """

    def __init__(
        self, network: DialogueNetwork, prompts: Sequence[Tree], kv_cache: KvCache | None, on_tokens: OnTokens = None
    ) -> None:
        assert len(prompts) == 1 or not (kv_cache or on_tokens)
        self.network, self.on_tokens = network, on_tokens
        if kv_cache:
            self.cache, start = kv_cache.take(prompts[0])
            known, batch = [start], collate(prompts).after(start)
        else:
            self.cache, known, batch = _after_videos(network, prompts)
        batch = batch.to(network.device)
        self.alive = torch.arange(len(prompts), device=network.device)  # indices into `prompts`
        ends = self.alive.new_tensor([len(prompt) - 1 - start for prompt, start in zip(prompts, known, strict=True)])
        self.hidden = network(batch, self.cache)[self.alive, ends][:, None]  # [B, hypotheses, H]
        if kv_cache:
            kv_cache.tokens = prompts[0].tokens
        self.visible = batch.visible[self.alive, ends][:, None]  # [B, hypotheses, S]
        self.segments = batch.segments[self.alive, ends][:, None]
        self.positions = batch.positions[self.alive, ends][:, None]
        self.tokens = ends.new_empty(len(prompts), 1, 0)  # [B, hypotheses, written so far]

    def log_probabilities(self) -> torch.Tensor:
        """[B, hypotheses, vocabulary]"""
        return self.network.logits(self.hidden).log_softmax(dim=-1)

    def extend(self, keep: torch.Tensor, parents: torch.Tensor, tokens: torch.Tensor) -> None:
        """Drop the prompts where `keep` is false; in the others, hypothesis `parents` gains `tokens`."""
        if not keep.all():
            self.cache.batch_select_indices(keep.nonzero()[:, 0])
        rows, parents, tokens = keep.nonzero(), parents[keep], tokens[keep]
        itself = torch.eye(tokens.shape[1], dtype=torch.bool, device=tokens.device).expand(len(rows), -1, -1)
        self.visible = torch.cat([self.visible[rows, parents], itself], dim=2)
        self.tokens = torch.cat([self.tokens[rows, parents], tokens[..., None]], dim=2)
        if self.on_tokens and (agreed := int((self.tokens[0] == self.tokens[0, 0]).all(dim=0).cumprod(dim=0).sum())):
            self.on_tokens(self.tokens[0, 0, :agreed].tolist())
        self.alive, self.segments, self.positions = self.alive[keep], self.segments[keep], self.positions[keep] + 1
        segments, positions = self.segments.expand_as(tokens), self.positions.expand_as(tokens)
        self.hidden = self.network(Batch(tokens, segments, positions, self.visible, torch.empty(0)), self.cache)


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
    search = _beam_search if settings.method == "beam" else _single_path
    return search(_Continuations(network, prompts, kv_cache, on_tokens), prompts, eos, settings)


@torch.inference_mode()
def next_token_scores(network: DialogueNetwork, prompt: Tree, kv_cache: KvCache | None = None) -> torch.Tensor:
    """Log-probabilities, [vocabulary]."""
    return _Continuations(network, [prompt], kv_cache).log_probabilities()[0, 0]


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
