"""A model and dialogues of the paper's sizes, for timing without a download."""

import tempfile

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.data.features import FeatureSet, StreamSpec, Windowing
from pipeline.extractors.registry import FEATURE_SETS
from pipeline.models.card import ModelCard
from pipeline.models.model import DialogueModel

ROWS = np.random.default_rng(0).random((47, 4224), np.float32)  # 30 s
_WORDS = ["man", "walks", "into", "the", "room", "and", "sits", "down"]


def paper_model(settings):
    streams = {it.stream: StreamSpec(extractor=it.name, width=it.width) for it in FEATURE_SETS["paper"]}
    feature_set = FeatureSet(name="paper", windowing=Windowing(), streams=streams)
    torch.manual_seed(0)
    return DialogueModel.for_training(ModelCard(settings=settings, feature_set=feature_set, text_style="avsd"))


def save_untrained(folder, **sizes):
    tokenizer = GPT2Tokenizer().train_new_from_iterator([f" {w}" for w in _WORDS], 400, show_progress=False)
    tokenizer.save_pretrained(folder)
    GPT2LMHeadModel(GPT2Config(**sizes)).save_pretrained(folder)


def untrained_model(settings):
    with tempfile.TemporaryDirectory() as folder:
        save_untrained(folder)
        return paper_model(settings.model_copy(update={"backbone": folder}))


def random_dialogues(count):
    """With AVSD's usual numbers of tokens."""
    random = np.random.default_rng(0)

    def text(tokens):
        return " ".join(random.choice(_WORDS, tokens))

    return [Dialogue("", text(52), tuple(Turn(text(9), (text(11),)) for _ in range(10))) for _ in range(count)]
