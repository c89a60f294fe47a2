"""The video embedder's starting values: a ridge regression from a video's rows to the words that are said about it.

A pretrained model already uses the words in its context, so it uses such rows from its first steps.
"""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product

import numpy as np
import torch

from pipeline.data.dialogues import Dialogue
from pipeline.data.files import key_of
from pipeline.models.model import DialogueModel
from pipeline.models.video_embedder import VideoEmbedder

# Words -> [words, D], in the space of the first stream's rows.
EncodeWords = Callable[[Sequence[str]], np.ndarray]

_WORD = re.compile(rf"[^\s{re.escape(string.punctuation)}]+")  # `\w` would cut Indic scripts at each vowel
MAX_VIDEOS = 4096  # the regression's cost is cubic in their number
_MAX_TRIAL_VIDEOS = 1024
_STREAM_WEIGHTS = (1.0, 0.3, 0.1)
_RIDGES = tuple(2.0**power for power in range(-2, 9))  # beside a variance of 1 for a stream of weight 1
_MEAN_KERNEL = 1e3  # a constant in the kernel stands for the mean, which must be left out with a video too
_MAX_ENCODED_WORDS = 2400
_MIN_VIDEOS_OF_WORD = 3


@torch.no_grad()
def start_embedder(
    model: DialogueModel,
    dialogues: Sequence[Dialogue],
    rows_of: Callable[[str], np.ndarray],
    encode_words: EncodeWords | None = None,
) -> dict[str, np.ndarray]:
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

    videos = (model.fitted_rows(rows_of(video)) for video in sample)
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
    videos: Iterable[np.ndarray],
    shares: Sequence[dict[str, float]],
    embed: Callable[[str], torch.Tensor],
    deviation: float,
    encode_words: EncodeWords | None = None,
) -> np.ndarray:
    """Set the streams' weights and the projection. `shares` has each video's `word_shares`.

    `embed` gives a word's place [H] in the language model. The projected rows get the given deviation.

    A fitted video's projection gives away a little of its own words, and a new video's cannot. So this returns an
    offset for each video, [videos, H], that moves it to where a regression on all the others would put it.
    """
    means = (embedder.balanced(torch.from_numpy(rows)).mean(dim=0).numpy() for rows in videos)
    # One block: a small tensor kept for each video would pin the freed memory of its rows.
    seen = torch.from_numpy(np.fromiter(means, np.dtype((np.float64, sum(embedder.widths)))))
    embedded = {word: embed(word).double() for word in sorted({word for video in shares for word in video})}
    nothing = seen.new_zeros(embedder.projection.out_features)
    said = torch.stack([sum((share * embedded[word] for word, share in video.items()), nothing) for video in shares])
    seen, said = seen - seen.mean(dim=0), said - said.mean(dim=0)
    if seen.square().mean() < 1e-12 or said.square().mean() < 1e-12:
        return np.zeros(said.shape, np.float32)  # all alike, so nothing tells them apart
    # Whitening parts words that lie close together, such as "left" and "right".
    spread, axes = torch.linalg.eigh(said.T @ said)
    whitening = (axes * (spread + spread.mean()).rsqrt()) @ axes.T
    said = said @ whitening

    guess = seen.new_zeros(seen.shape[1], said.shape[1])
    if encode_words and (matches := _zero_shot(embedder, shares, embedded, encode_words)) is not None:
        guess[: len(matches)] = matches @ whitening
        # Scaled to fit. The regression then learns only what this guess leaves unexplained.
        guess *= ((seen @ guess) * said).sum().clamp(min=0) / (seen @ guess).square().sum().clamp(min=1e-30)
    rest = said - seen @ guess
    stream_weights, ridge = _best_trial(
        seen[:_MAX_TRIAL_VIDEOS].split(embedder.widths, dim=1), rest[:_MAX_TRIAL_VIDEOS]
    )
    weights = seen.new_tensor(stream_weights).repeat_interleave(torch.tensor(embedder.widths))
    seen = seen * weights
    inverse = torch.linalg.inv(seen @ seen.T + _MEAN_KERNEL + ridge * torch.eye(len(seen)))
    duals = inverse @ rest
    projection = seen.T @ duals + guess / weights[:, None]
    # A video's residual is its dual times the ridge; were it left out, its dual over the inverse's diagonal.
    offsets = duals * (ridge - 1 / inverse.diag())[:, None]
    scale = deviation / (seen @ projection + offsets).std().clamp(min=1e-12)
    embedder.balance *= weights
    embedder.projection.weight.copy_(projection.T * scale)
    return (offsets * scale).float().numpy()


def _best_trial(streams: Sequence[torch.Tensor], said: torch.Tensor) -> tuple[tuple[float, ...], float]:
    """The streams' weights and the ridge that best predict each video's words from all the other videos.

    With few videos, a stream that says little about the words would otherwise be learnt by heart.
    """
    kernels, errors = [stream @ stream.T for stream in streams], {}
    for weights in product(_STREAM_WEIGHTS, repeat=len(streams)):
        if any(weight == 1 and stream.any() for weight, stream in zip(weights, streams, strict=True)):
            kernel = sum(weight**2 * part for weight, part in zip(weights, kernels, strict=True))
            values, vectors = torch.linalg.eigh(kernel + _MEAN_KERNEL)
            rotated = (vectors.T @ said).float()
            for ridge in _RIDGES:
                inverse = (vectors / (values + ridge)).float()
                left_out = inverse @ rotated / (inverse * vectors.float()).sum(dim=1, keepdim=True)
                errors[weights, ridge] = float(left_out.square().sum())
    return min(errors, key=errors.__getitem__)


def _zero_shot(
    embedder: VideoEmbedder,
    shares: Sequence[dict[str, float]],
    embedded: dict[str, torch.Tensor],
    encode_words: EncodeWords,
) -> torch.Tensor | None:
    """[first stream's D, H]: a map that adds up words by how well the encoder's text side matches each to a row."""
    counts = Counter(word for video in shares for word in video)
    words = [word for word, count in counts.most_common(_MAX_ENCODED_WORDS) if count >= _MIN_VIDEOS_OF_WORD]
    if len(words) < 2:
        return None
    texts = torch.from_numpy(encode_words(words)).double()
    texts = torch.nn.functional.normalize(texts - texts.mean(dim=0), dim=1)
    spreads = torch.tensor([[video.get(word, 0.0) for video in shares] for word in words]).std(dim=1)
    places = torch.stack([embedded[word] for word in words])
    unstandardised = texts * embedder.deviation[: texts.shape[1]]
    return unstandardised.T @ (spreads[:, None] * (places - places.mean(dim=0)))
