import numpy as np
import pytest
import torch

from pipeline.data.dialogues import Dialogue, Turn
from pipeline.data.features import FeatureSet, StreamSpec, Windowing
from pipeline.models.card import ModelCard
from pipeline.models.model import DialogueModel
from pipeline.models.settings import TrainSettings

STREAMS = {"rgb": StreamSpec(extractor="a", width=12), "audio": StreamSpec(extractor="b", width=4)}
WORDS = "what colour is the shape it moves left right i hear a hum knock red blue".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def make_model(tiny_backbone):
    def make(**changes):
        settings = TrainSettings(**{"backbone": str(tiny_backbone), "tasks": "rlm,vasm,clm"} | changes)
        feature_set = FeatureSet(name="test", windowing=Windowing(), streams=STREAMS)
        torch.manual_seed(0)
        model = DialogueModel.for_training(ModelCard(settings=settings, feature_set=feature_set, text_style="avsd"))
        torch.nn.init.normal_(model.network.segments, std=0.1)  # zeros would hide a wrong segment
        for name, parameter in model.network.named_parameters():
            if "lora_B" in name:  # likewise
                torch.nn.init.normal_(parameter, std=0.05)
        model.network.eval()
        return model

    return make


@pytest.fixture(scope="session")
def model(make_model):
    return make_model()


@pytest.fixture(scope="session", params=["gpt2", "llama with LoRA"])
def family(request, tiny_backbone_of):
    """Settings for `make_model`."""
    return {} if request.param == "gpt2" else {"backbone": str(tiny_backbone_of("llama")), "lora_rank": 4}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def make_rows(random):
    return lambda count: random.normal(size=(count, 16)).astype(np.float32)


@pytest.fixture
def make_dialogue(random):
    def text():
        return " ".join(random.choice(WORDS, random.integers(2, 7)))

    return lambda turns: Dialogue("video", text(), tuple(Turn(text(), (text(),), i) for i in range(turns)))
