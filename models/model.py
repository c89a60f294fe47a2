"""A dialogue model, and the one folder that holds it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_model, save_model
from transformers.initialization import no_init_weights

from data.dialogues import Dialogue
from data.features import resample_rows
from data.files import DamagedFileError, replacing
from data.hub import MODEL_OPTIONS, loading
from data.tensor_files import TensorHeader
from models.card import CARD_FILE, WEIGHTS_FILE, ModelCard
from models.network import DialogueNetwork
from models.sequence import Segment, SequenceBuilder
from models.thin_products import arrange_for_decoding

_MARKER_WORDS = {
    Segment.VIDEO: "video",
    Segment.CAPTION: "caption",
    Segment.USER1: "question",
    Segment.USER2: "answer",
}
_MAX_AIMING_DIALOGUES = 4096  # the regression's cost is cubic in their number


def arrays_of(tensors: Iterable[torch.Tensor]) -> Iterator[np.ndarray]:
    return (tensor.numpy(force=True) for tensor in tensors)


@dataclass(frozen=True)
class DialogueModel:
    card: ModelCard
    network: DialogueNetwork
    builder: SequenceBuilder

    @classmethod
    def from_backbone(cls, card: ModelCard) -> "DialogueModel":
        """A pretrained language model with new, untrained layers around it."""
        with loading(card.settings.backbone, "--backbone", "gpt2") as source:
            config = source.config
            if config.activation_function == "gelu_new":
                config.activation_function = "gelu_pytorch_tanh"  # the same function in one kernel
            config.embd_pdrop = config.resid_pdrop = card.settings.dropout
            config.attn_pdrop = card.settings.attention_dropout
            backbone = source.weights(transformers.AutoModelForCausalLM)
            model = cls._around(
                backbone, transformers.AutoTokenizer.from_pretrained(source.name, **source.options), card
            )
        with torch.no_grad():
            words = backbone.get_input_embeddings().weight
            for segment, word in _MARKER_WORDS.items():
                model.network.markers[segment] = words[list(model.builder.words(word))].mean(dim=0)
        return model

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "DialogueModel":
        """A trained model, ready to answer."""
        card = ModelCard.read(folder / CARD_FILE)
        TensorHeader.read_checked(folder / WEIGHTS_FILE)
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            with no_init_weights():
                backbone = transformers.AutoModelForCausalLM.from_config(config, **MODEL_OPTIONS)
            backbone.tie_weights()
            model = cls._around(
                backbone, transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False), card
            )
            load_model(model.network, folder / WEIGHTS_FILE)
        except (OSError, ValueError, RuntimeError) as error:
            raise DamagedFileError(folder, str(error).splitlines()[0]) from error
        model.network.to(device).eval()
        if device.type == "cpu":
            arrange_for_decoding(model.network.backbone)
        return model

    @classmethod
    def _around(
        cls, backbone: transformers.PreTrainedModel, tokenizer: transformers.PreTrainedTokenizerBase, card: ModelCard
    ) -> "DialogueModel":
        if not tokenizer.tokenize("video"):  # without its files, transformers makes an empty one
            raise ValueError("its tokeniser is missing.")
        widths = card.feature_set.widths if card.feature_set else []
        network = DialogueNetwork(backbone, widths, predicts_rows="vasm" in card.settings.tasks)
        builder = SequenceBuilder(tokenizer, backbone.config.max_position_embeddings, card.text_style)
        return cls(card, network, builder)

    def save(self, folder: Path) -> None:
        """The card is written last and once; after that only the weights change, in one rename."""
        stored = {value.data_ptr(): value for value in self.network.state_dict().values()}  # tied weights once
        with replacing(folder / WEIGHTS_FILE) as partial:
            save_model(self.network, str(partial), TensorHeader().as_metadata(arrays_of(stored.values())))
        if not (folder / CARD_FILE).exists():
            try:
                self.network.backbone.config.save_pretrained(folder)
                self.builder.tokenizer.save_pretrained(folder)
            except Exception as error:  # which is what the tokeniser raises on a full disk
                raise OSError(f"cannot write {folder}: {error}") from error
            self.card.write(folder / CARD_FILE)

    def adapt_to(self, dialogues: Sequence[Dialogue], rows_of: Callable[[str], np.ndarray]) -> None:
        """Give the video embedder its statistics and starting values, from the training data."""
        embedder, words = self.network.video, self.network.backbone.get_input_embeddings().weight.detach()
        assert embedder is not None
        embedder.fit(self.fitted_rows(rows_of(video)) for video in dict.fromkeys(d.video for d in dialogues))

        def said(dialogue: Dialogue) -> torch.Tensor:
            texts = [dialogue.caption, *(turn.answer for turn in dialogue.answered)]
            return words[sorted({token for text in texts for token in self.builder.words(text)})].mean(dim=0)

        if self.card.settings.embedder_start == "words":
            sample = dialogues[:: math.ceil(len(dialogues) / _MAX_AIMING_DIALOGUES)]
            embedder.aim(((self.fitted_rows(rows_of(d.video)), said(d)) for d in sample), 2 * float(words.std()))

    def fitted_rows(self, rows: np.ndarray) -> np.ndarray:
        """A long video is pooled over time to the row budget, so its end is never cut off."""
        return resample_rows(rows, min(len(rows), self.card.settings.max_rows, self.builder.context // 2))
