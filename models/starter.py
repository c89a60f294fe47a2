"""The starter's vision-language model, which is used as published. Importing this loads no torch."""

from pipeline.data.features import FeatureSet
from pipeline.models.card import ModelCard
from pipeline.models.settings import TrainSettings

CAPTION_REQUEST = "Describe what happens in this video in one or two sentences."


def starter_card(frame_tokens: FeatureSet) -> ModelCard:
    assert frame_tokens.frame_tokens and frame_tokens.frame_tokens.model
    return ModelCard(
        settings=TrainSettings(backbone=frame_tokens.frame_tokens.model, history=9),
        feature_set=frame_tokens,
        text_style="plain",
        decode={"method": "greedy", "max_tokens": 48, "precision": "auto"},
    )
