"""The video embedder's starting values: a ridge regression from a video's rows to the words that are said about it.

A pretrained model already uses the words in its context, so it uses such rows from its first steps.
"""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from pipeline.data.dialogues import Dialogue
from pipeline.data.files import key_of
from pipeline.models.lookup import Lookup, video_matches
from pipeline.models.model import DialogueModel
from pipeline.models.video_embedder import VideoEmbedder

# Words -> [words, D], in the space of the first stream's rows.
EncodeWords = Callable[[Sequence[str]], np.ndarray]
Videos = Callable[[], Iterable[torch.Tensor]]  # each video's rows in turn, so that one is in memory at a time

_WORD = re.compile(rf"[^\s{re.escape(string.punctuation)}]+")  # `\w` would cut Indic scripts at each vowel
MAX_VIDEOS = 4096  # the regression's cost is cubic in their number
_MAX_TRIAL_VIDEOS = 1024
_STREAM_WEIGHTS = (1.0, 0.3, 0.1)
_RIDGES = tuple(2.0**power for power in range(-2, 9))  # beside a variance of 1 for a stream of weight 1
_MEAN_KERNEL = 1e3  # a constant in the kernel stands for the mean, which must be left out with a video too
_MAX_LOOKUP_WORDS, _MIN_VIDEOS_OF_WORD = 4096, 2
_MAX_LOOKUP_ROWS, _MAX_ROWS_OF_VIDEO = 4096, 8


class Offset(NamedTuple):
    """What is added to a training video's projected rows: the outer product of these."""

    lengths: np.ndarray  # [rows], or [1] if all are alike
    direction: np.ndarray  # [H]


@torch.no_grad()
def start_embedder(
    model: DialogueModel,
    dialogues: Sequence[Dialogue],
    rows_of: Callable[[str], np.ndarray],
    encode_words: EncodeWords | None = None,
) -> dict[str, Offset]:
    """Give the video embedder its statistics and starting values, from the training data.

    Returns the leave-one-out offset of each video that the starting values were fitted to.
    """
    embedder = model.network.video
    assert embedder is not None
    said: dict[str, list[str]] = defaultdict(list)
    for dialogue in dialogues:
        said[dialogue.video] += [dialogue.caption, *(text for turn in dialogue.turns for text in turn.answers)]
    embedder.fit(model.fitted_rows(rows_of(video)) for video in said)
    if model.card.settings.embedder_start != "words":
        return {}
    # Some backbones scale their embeddings, so this is not the table itself.
    words = model.network.backbone.get_input_embeddings()(torch.arange(model.network.vocabulary_size))
    usual, sample = words.mean(dim=0), sorted(said, key=key_of)[:MAX_VIDEOS]

    def embed(word: str) -> torch.Tensor:
        tokens = list(model.builder.words(word))
        return (words[tokens] - usual).sum(dim=0) / math.sqrt(max(1, len(tokens)))

    def videos() -> Iterable[torch.Tensor]:
        return (torch.from_numpy(model.fitted_rows(rows_of(video))) for video in sample)

    shares = [word_shares(said[video]) for video in sample]
    offsets = aim_at_words(embedder, videos, shares, embed, 2 * float(words.std()), encode_words)
    return dict(zip(sample, offsets, strict=True))


def word_shares(texts: Iterable[str]) -> dict[str, float]:
    """The root of each word's share, so that common words do not drown the telling ones."""
    counts = Counter(word for text in texts for word in set(_WORD.findall(text)))
    return {word: (count / counts.total()) ** 0.5 for word, count in sorted(counts.items())}


@torch.no_grad()
def aim_at_words(
    embedder: VideoEmbedder,
    videos: Videos,
    shares: Sequence[dict[str, float]],
    embed: Callable[[str], torch.Tensor],
    deviation: float,
    encode_words: EncodeWords | None = None,
) -> list[Offset]:
    """Set the streams' weights, the projection and, given `encode_words`, the lookup.

    `shares` has each video's `word_shares`, and `embed` gives a word's place [H] in the language model. The
    projected rows get the given deviation.

    A fitted video's projection gives away a little of its own words, and a new video's cannot. So this returns an
    offset for each video that moves it to where a regression on all the others would put it.
    """
    seen = _video_means(videos, embedder.balanced).double()
    embedded = {word: embed(word).double() for word in sorted({word for video in shares for word in video})}
    nothing = seen.new_zeros(embedder.projection.out_features)
    said = torch.stack([sum((share * embedded[word] for word, share in video.items()), nothing) for video in shares])
    seen, said = seen - seen.mean(dim=0), said - said.mean(dim=0)
    if seen.square().mean() < 1e-12 or said.square().mean() < 1e-12:
        return [Offset(np.zeros(1), nothing.numpy())] * len(shares)  # all alike, so nothing tells them apart
    # Whitening parts words that lie close together, such as "left" and "right".
    spread, axes = torch.linalg.eigh(said.T @ said)
    whitening = (axes * (spread + spread.mean()).rsqrt()) @ axes.T
    said = said @ whitening

    streams = seen.split(embedder.widths, dim=1)
    lookup = _word_lookup(embedder, videos, shares, embedded, encode_words) if encode_words else None
    guess, kernels = torch.zeros_like(said), [stream @ stream.T for stream in streams]
    if lookup:
        # The text side's guess is scaled to fit. The regression then learns only what it leaves unexplained.
        lookup.word_values = lookup.word_values @ whitening.float()
        guess = _video_means(videos, lambda rows: lookup(embedder.directions(rows))).double()
        centred = guess - guess.mean(dim=0)
        fit = (centred * said).sum().clamp(min=0) / centred.square().sum().clamp(min=1e-30)
        guess, lookup.word_values = guess * fit, lookup.word_values * fit
        # The first stream's part of the regression is the lookup's too, and not the projection's.
        match_videos = partial(video_matches, videos=lookup.videos)
        kernels[0] = _video_means(lambda: lookup.videos, match_videos).double()
        kernels[0] *= (match_weight := 1 / kernels[0].diag().mean())
        streams[0].zero_()
    rest, trial = said - guess + guess.mean(dim=0), slice(_MAX_TRIAL_VIDEOS)
    stream_weights, ridge = _best_trial([kernel[trial, trial] for kernel in kernels], rest[trial])
    kernel = _weighted(kernels, stream_weights)
    inverse = torch.linalg.inv(kernel + _MEAN_KERNEL + ridge * torch.eye(len(seen)))
    duals = inverse @ rest
    # A video's residual is its dual times the ridge; were it left out, its dual over the inverse's diagonal.
    lengths = list((ridge - 1 / inverse.diag())[:, None])
    fitted = guess + kernel @ duals
    scale = deviation / (fitted - fitted.mean(dim=0) + torch.stack(lengths) * duals).std().clamp(min=1e-12)
    weights = seen.new_tensor(stream_weights).repeat_interleave(torch.tensor(embedder.widths))
    embedder.balance *= weights
    embedder.projection.weight.copy_(duals.T @ (seen * weights) * scale)
    if lookup:
        embedder.projection.bias.copy_(-scale * fitted.mean(dim=0))
        lookup.word_values, embedder.lookup = lookup.word_values * scale, lookup
        lookup.video_values = (stream_weights[0] ** 2 * match_weight * scale * duals).float().contiguous()
        for index, rows in enumerate(videos()):  # each row matches its own video differently
            excess = match_weight * match_videos(embedder.directions(rows)).double() - kernels[0][index]
            lengths[index] = lengths[index] - stream_weights[0] ** 2 * excess @ inverse[index] / inverse[index, index]
    return [Offset(length.numpy(), (dual * scale).numpy()) for length, dual in zip(lengths, duals, strict=True)]


def _video_means(videos: Videos, of_rows: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """[videos, ...], as one block: a small tensor kept for each video would pin the freed memory of its rows."""
    shape = of_rows(next(iter(videos()))).shape[1:]
    means = (of_rows(rows).mean(dim=0).numpy() for rows in videos())
    return torch.from_numpy(np.fromiter(means, np.dtype((np.float32, shape))))


def _weighted(kernels: Sequence[torch.Tensor], weights: Sequence[float]) -> torch.Tensor:
    return sum((weight**2 * kernel for weight, kernel in zip(weights, kernels, strict=True)), torch.zeros(()))


def _best_trial(kernels: Sequence[torch.Tensor], said: torch.Tensor) -> tuple[tuple[float, ...], float]:
    """The streams' weights and the ridge that best predict each video's words from all the other videos.

    With few videos, a stream that says little about the words would otherwise be learnt by heart.
    """
    errors = {}
    for weights in product(_STREAM_WEIGHTS, repeat=len(kernels)):
        if any(weight == 1 and kernel.any() for weight, kernel in zip(weights, kernels, strict=True)):
            values, vectors = torch.linalg.eigh(_weighted(kernels, weights) + _MEAN_KERNEL)
            rotated = (vectors.T @ said).float()
            for ridge in _RIDGES:
                inverse = (vectors / (values + ridge)).float()
                left_out = inverse @ rotated / (inverse * vectors.float()).sum(dim=1, keepdim=True)
                errors[weights, ridge] = float(left_out.square().sum())
    return min(errors, key=errors.__getitem__)


def _word_lookup(
    embedder: VideoEmbedder,
    videos: Videos,
    shares: Sequence[dict[str, float]],
    embedded: dict[str, torch.Tensor],
    encode_words: EncodeWords,
) -> Lookup | None:
    """One that adds up words by how well the encoder's text side matches each to a row. Its videos have no values."""
    counts = Counter(word for video in shares for word in video)
    words = [word for word, count in counts.most_common(_MAX_LOOKUP_WORDS) if count >= _MIN_VIDEOS_OF_WORD]
    if len(words) < 2:
        return None
    texts = torch.from_numpy(encode_words(words))
    spreads = torch.tensor([[video.get(word, 0.0) for video in shares] for word in words]).std(dim=1)
    places = torch.stack([embedded[word] for word in words])
    count = min(_MAX_ROWS_OF_VIDEO, _MAX_LOOKUP_ROWS // len(shares))
    middles = (torch.arange(count) + 0.5) / count
    return Lookup(
        torch.nn.functional.normalize(texts - texts.mean(dim=0), dim=1),
        spreads[:, None] * (places - places.mean(dim=0)),
        _video_means(videos, lambda rows: embedder.directions(rows[(middles * len(rows)).long()])[None]),
        torch.zeros(len(shares), places.shape[1]),
    )
