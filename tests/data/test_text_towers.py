import numpy as np
import torch
import transformers

from pipeline.data.hub import model_folder
from pipeline.extractors.siglip import Siglip2, TextEncoder
from pipeline.models.sentences import SentenceEncoder
from pipeline.tracks.encoders import SENTENCE_MODEL

TEXTS = ["a dog", "ein Hund läuft über die Straße, 犬", "very " * 200 + "long", ""]
CPU = torch.device("cpu")


def folder_of(model):
    return model_folder(model.repository, model.commit, model.needs)


@torch.inference_mode()
def test_siglip_text_vectors_are_those_of_transformers():
    folder = folder_of(Siglip2.weights[0])
    options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
    tokens = transformers.AutoTokenizer.from_pretrained(folder)([text.lower() for text in TEXTS], **options).input_ids
    wanted = torch.nn.functional.normalize(transformers.SiglipTextModel.from_pretrained(folder)(tokens).pooler_output)
    assert np.abs(TextEncoder(folder / "model.safetensors", CPU).vectors(TEXTS) - wanted.numpy()).max() < 1e-5


@torch.inference_mode()
def test_sentence_vectors_are_those_of_transformers():
    folder = folder_of(SENTENCE_MODEL)
    options = {"padding": True, "max_length": 128, "truncation": True, "return_tensors": "pt"}
    batch = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, **options)
    states = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    wanted = torch.nn.functional.normalize((states * batch.attention_mask[..., None]).sum(dim=1))
    assert np.abs(SentenceEncoder(folder, CPU).vectors(TEXTS) - wanted.numpy()).max() < 1e-5
