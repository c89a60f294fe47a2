"""The starter: a pretrained vision-language model, which answers with no training. Importing this loads no torch."""

from collections.abc import Sequence

from pipeline.data.features import FeatureSet
from pipeline.data.texts import Line, joined
from pipeline.models.card import ModelCard
from pipeline.models.settings import TrainSettings

CAPTION_REQUEST = "Describe what happens in this video in one or two sentences."
_ANSWER_REQUEST = "Answer each question about the video with one short sentence."
_NO_SPEECH = "Nobody says anything in the video."
_TRANSCRIPT_BYTES = 4000


def starter_card(frame_tokens: FeatureSet) -> ModelCard:
    assert frame_tokens.frame_tokens and frame_tokens.frame_tokens.model
    return ModelCard(
        settings=TrainSettings(backbone=frame_tokens.frame_tokens.model, history=9),
        feature_set=frame_tokens,
        text_style="plain",
        decode={"method": "greedy", "max_tokens": 48},
    )


def instructions(transcript: Sequence[Line]) -> str:
    said = joined(transcript, _TRANSCRIPT_BYTES)
    return "\n".join([f'In the video, someone says: "{said}"' if said else _NO_SPEECH, _ANSWER_REQUEST])
