"""A dialogue model, and the one folder that holds it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, load_model, save_file, save_model
from transformers.initialization import no_init_weights

from pipeline.data.errors import UserError
from pipeline.data.features import Precision, resample_rows
from pipeline.data.files import replacing
from pipeline.data.hub import MODEL_OPTIONS, Source, cached_revision, loading_problem, quiet_transformers
from pipeline.data.packed_weights import DECODING, is_bfloat16_cpu, is_bfloat16_gpu, pack_linear_layers
from pipeline.data.tensor_files import TensorHeader, checksum
from pipeline.models.backbones import causal, vision_language
from pipeline.models.backbones.base import DialogueNetwork
from pipeline.models.backbones.parity import require_parity
from pipeline.models.card import CARD_FILE, RESTORE, WEIGHTS_FILE, ModelCard, Pretrained, backbone_file_keys
from pipeline.models.sequence import SequenceBuilder


class _WeightsHeader(TensorHeader):
    damage_advice: ClassVar[str] = RESTORE


def arrays_of(tensors: Iterable[torch.Tensor]) -> Iterator[np.ndarray]:
    return (tensor.numpy(force=True) for tensor in tensors)


@dataclass(frozen=True)
class DialogueModel:
    card: ModelCard
    network: DialogueNetwork
    builder: SequenceBuilder

    @classmethod
    def pretrained(cls, card: ModelCard, flag: str = "--backbone", will_train: bool = False) -> "DialogueModel":
        """The card's backbone as published, with any new layers untrained. `flag` is the option that names it."""
        name, revision = (card.pretrained.name, card.pretrained.revision) if card.pretrained else card.backbone
        if card.reads_frames:
            model = cls(card, *vision_language.load(name, revision, card, flag))
        else:
            model = cls(card, *causal.build_network(*causal.load_backbone(name, card.settings, revision), card))
        # The starter's family is held to this by a test. Trying it at each start would read every weight once more.
        is_tested = not will_train and model.network.backbone.config.model_type == "smolvlm"
        if not (card.pretrained or is_tested):
            require_parity(model.network, model.builder, name)
        return model

    @classmethod
    def for_training(cls, card: ModelCard) -> "DialogueModel":
        model, (name, revision) = cls.pretrained(card, will_train=True), card.backbone
        if card.settings.lora_rank or card.reads_frames:  # its folder will hold only what training changes
            pretrained = Pretrained(
                name=str(Path(name).absolute()) if Path(name).is_dir() else name,
                revision=revision or cached_revision(name),
                checksum=checksum(arrays_of(model.network.backbone.parameters())),
            )
            model = replace(model, card=card.model_copy(update={"pretrained": pretrained}))
        model._choose_trained_weights()
        return model

    @classmethod
    def load(cls, folder: Path, device: torch.device, precision: Precision = "float32") -> "DialogueModel":
        """A trained model, ready to answer."""
        card = ModelCard.read(folder / CARD_FILE)
        card.require_own_files(folder)
        try:
            _WeightsHeader.read_checked(folder / WEIGHTS_FILE)
            with quiet_transformers():
                model = (cls._load_changes if card.pretrained else cls._load_whole)(folder, card)
        except UserError:
            raise
        except Exception as error:  # which is no proof of damage: the cause may be this machine or its libraries
            problem = loading_problem(error, "Check that the folder is whole, and that you may read it")
            raise problem.about(f"the model in {folder}") from error
        return model.for_answering(device, precision)

    def for_answering(self, device: torch.device, precision: Precision = "float32") -> "DialogueModel":
        """After this it can be neither trained, saved nor moved."""
        self.network.to(device).eval()
        if precision == "auto" and is_bfloat16_gpu(device):
            self.network.answer_in_bfloat16()
        every_layer = "" if precision == "auto" and is_bfloat16_cpu(device) else None
        pack_linear_layers(self.network.decoder, DECODING, every_layer, frees_weights=True)
        # The output layer stays float32: bfloat16 would round a logit of 20 to an eighth.
        pack_linear_layers(self.network.backbone, DECODING, frees_weights=True)
        return self

    @classmethod
    def _load_whole(cls, folder: Path, card: ModelCard) -> "DialogueModel":
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with no_init_weights():
            backbone = transformers.AutoModelForCausalLM.from_config(config, **MODEL_OPTIONS)
        backbone.tie_weights()
        model = cls(
            card, *causal.build_network(backbone, Source(str(folder), folder).read(transformers.AutoTokenizer), card)
        )
        load_model(model.network, folder / WEIGHTS_FILE)
        return model

    @classmethod
    def _load_changes(cls, folder: Path, card: ModelCard) -> "DialogueModel":
        assert card.pretrained
        remedy = f'If it has moved, put its folder in "pretrained": "name" in {folder / CARD_FILE}.'
        try:
            model = cls.pretrained(card)
        except UserError as error:
            cause, _, advice = str(error).partition("\n")
            advice = advice.replace(", or pass --backbone FOLDER", "")  # a trained model's backbone is no option
            raise UserError(f"{cause}\nThis fine-tuned model needs it. {advice} {remedy}") from error
        if checksum(arrays_of(model.network.backbone.parameters())) != card.pretrained.checksum:
            raise UserError(f"{card.pretrained.name} is not the backbone that this model was trained on.\n{remedy}")
        model.builder.tokenizer = Source(str(folder), folder).read(transformers.AutoTokenizer)
        merge_adapters, weights = model._choose_trained_weights(), load_file(folder / WEIGHTS_FILE)
        model.network.load_state_dict(weights, strict=False)
        if weights.keys() != model.trainable_state().keys():
            raise ValueError("its weights are not those of its settings.")
        merge_adapters()
        return model

    def _choose_trained_weights(self) -> Callable[[], object]:
        """Returns what folds any adapters into the weights, so that answering costs what it does without them."""
        backbone, settings = self.network.backbone, self.card.settings
        if not settings.lora_rank:
            backbone.get_input_embeddings().requires_grad_(settings.train_word_embeddings)
            return lambda: None
        from pipeline.models.backbones.lora import add_adapters

        return add_adapters(backbone, settings).merge_and_unload

    def trainable_state(self) -> dict[str, torch.Tensor]:
        """All that training changes: the trainable weights, and the video embedder's statistics."""
        weights = {name: p.detach() for name, p in self.network.named_parameters() if p.requires_grad}
        return weights | {name: value for name, value in self.network.named_buffers() if name.startswith("video.")}

    def save(self, folder: Path) -> None:
        """The card is written last and once; after that only the weights change, in one rename."""
        with replacing(folder / WEIGHTS_FILE) as partial:
            if self.card.pretrained:
                learnt = self.trainable_state()
                save_file(learnt, partial, _WeightsHeader().as_metadata(arrays_of(learnt.values())))
            else:
                stored = {value.data_ptr(): value for value in self.network.state_dict().values()}  # tied weights once
                save_model(self.network, str(partial), _WeightsHeader().as_metadata(arrays_of(stored.values())))
        if not (folder / CARD_FILE).exists():
            try:
                self.network.backbone.config.save_pretrained(folder)
                self.builder.tokenizer.save_pretrained(folder)
            except Exception as error:  # which is what the tokeniser raises on a full disk
                raise OSError(f"cannot write {folder}: {error}") from error
            self.card.model_copy(update={"files": backbone_file_keys(folder)}).write(folder / CARD_FILE)

    @property
    def max_rows(self) -> int | None:
        """None for frame tokens, which cannot be pooled."""
        return None if self.card.reads_frames else min(self.card.settings.max_rows, self.builder.context // 2)

    def fitted_rows(self, rows: np.ndarray) -> np.ndarray:
        """A long video is pooled over time to the row budget, so its end is never cut off."""
        return resample_rows(rows, min(len(rows), self.max_rows or len(rows)))
