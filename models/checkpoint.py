"""The file that lets training resume: the learnt weights, Adam's state and the progress."""

from pathlib import Path
from typing import ClassVar

import torch
from safetensors.torch import save_file

from pipeline.data.errors import UserError
from pipeline.data.files import key_of, replacing
from pipeline.data.tensor_files import TensorHeader
from pipeline.models.model import arrays_of
from pipeline.models.trainer import Trainer


class _Header(TensorHeader):
    damage_advice: ClassVar[str] = "Restore it, or train under another --run. Without it, this run would start afresh."

    progress: dict[str, float | None]
    loss_scaler: dict[str, float] | None
    frozen_checksum: int | None = None  # of the weights that are not saved, but taken from the backbone again
    vocabulary_key: str | None = None  # of the tokeniser, which is also taken again


def _vocabulary_key(trainer: Trainer) -> str:
    return key_of(trainer.model.builder.tokenizer.get_vocab())


def save_checkpoint(trainer: Trainer, path: Path, progress: dict[str, float | None]) -> None:
    tensors = {f"weight/{name}": value for name, value in trainer.model.trainable_state().items()}
    for name, parameter in trainer.parameters.items():
        tensors |= {f"{kind}/{name}": value for kind, value in trainer.adam.state[parameter].items()}
    scaler = trainer.accelerator.scaler
    header = _Header(
        progress=progress,
        loss_scaler=scaler and scaler.state_dict(),
        frozen_checksum=trainer.frozen_checksum,
        vocabulary_key=_vocabulary_key(trainer),
    )
    with replacing(path) as partial:
        save_file(tensors, partial, header.as_metadata(arrays_of(tensors.values())))


def load_checkpoint(trainer: Trainer, path: Path) -> dict[str, float | None]:
    header, tensors = _Header.read_checked(path)
    same_weights = header.frozen_checksum in (None, trainer.frozen_checksum)
    if not (same_weights and header.vocabulary_key in (None, _vocabulary_key(trainer))):
        raise UserError(
            f"The backbone {trainer.settings.backbone} has changed since this run began.\n"
            "Put the old one back, or pass --run NEW_NAME."
        )
    weights = {}
    for key, array in tensors.items():
        (kind, name), value = key.split("/"), torch.from_numpy(array)
        if kind == "weight":
            weights[name] = value
        else:
            parameter = trainer.parameters[name]
            trainer.adam.state[parameter][kind] = value.to(parameter.device, copy=True)
    trainer.network.load_state_dict(weights, strict=False)
    if trainer.accelerator.scaler and header.loss_scaler:
        counts = {key: int(header.loss_scaler[key]) for key in ("growth_interval", "_growth_tracker")}
        trainer.accelerator.scaler.load_state_dict(header.loss_scaler | counts)
    return header.progress
