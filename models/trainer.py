"""Optimiser steps, validation, and the checkpoint that lets training resume."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from threading import Event

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from safetensors.torch import load_file, save_file

from data.dialogues import Dialogue
from data.errors import UserError
from data.files import replacing
from data.tensor_files import TensorHeader, checksum
from models.backbone import recompute_activations
from models.losses import examples_of, summed_losses, target_counts
from models.model import DialogueModel, arrays_of
from models.packing import Tree, group_by_size, merge
from models.schedule import Schedule
from models.settings import Task

_MAX_GRADIENT_NORM = 1.0
# Positions in one pass. A step accumulates over passes, so this affects only speed and memory.
_PASS_POSITIONS = {"cpu": 512, "other": 4096}
# On a CPU, only unfused attention gains from bfloat16. It keeps every score in memory, so long passes stay fused.
_MAX_UNFUSED_POSITIONS = 512
_VALIDATION_GROUP = 32


class _CheckpointHeader(TensorHeader):
    progress: dict[str, float | None]
    loss_scaler: dict[str, float] | None
    frozen_checksum: int | None = None  # of the weights that are not saved, but taken from the backbone again


def _require_finite(values: Iterable[float], what: str) -> None:
    if not all(map(math.isfinite, values)):
        raise UserError(
            f"The {what} is not finite; what was saved before is intact. "
            "Start a new run with a lower learning_rate in --config."
        )


class Trainer:
    def __init__(
        self,
        model: DialogueModel,
        schedule: Schedule,
        rows_of: Callable[[str], np.ndarray] | None,
        device: torch.device,
    ) -> None:
        self.model, self.schedule, self.rows_of = model, schedule, rows_of
        self.settings = settings = model.card.settings
        self.frozen_checksum = checksum(arrays_of(p for p in model.network.parameters() if not p.requires_grad))
        precision = _mixed_precision(settings.precision, device)
        if settings.lora_rank and precision != "no":
            from models.lora import narrow_frozen_layers

            narrow_frozen_layers(model.network.backbone, torch.bfloat16 if precision == "bf16" else torch.float16)
        if settings.gradient_checkpointing:
            recompute_activations(model.network.backbone)
        self.network = model.network.to(device)
        self.parameters = {name: p for name, p in self.network.named_parameters() if p.requires_grad}
        self.rates = [settings.learning_rate, settings.new_layer_rate]
        old = [p for name, p in self.parameters.items() if name.startswith("backbone.")]
        new = [p for name, p in self.parameters.items() if not name.startswith("backbone.")]
        self.adam = torch.optim.Adam([{"params": old}, {"params": new}], fused=True)
        AcceleratorState._reset_state(True)  # accelerate would keep an earlier run's precision
        self.accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision=precision, device_placement=False)
        self.optimiser = self.accelerator.prepare_optimizer(self.adam)
        self.pass_positions = _PASS_POSITIONS.get(device.type, _PASS_POSITIONS["other"])
        self.unfused_attention = device.type == "cpu" and precision == "bf16"
        self.usual_attention = self.network.backbone.config._attn_implementation

    def step(self, step: int, dialogues: Sequence[Dialogue]) -> dict[Task, float]:
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, step]).generate_state(1)[0]))
        self.network.train()
        trees = self._trees((dialogues[index], caption) for index, caption in self.schedule.batch(step))
        while (means := self._backward(trees)) is None:
            self.pass_positions //= 2
            self.adam.zero_grad()
        _require_finite(means.values(), f"loss at step {step + 1}")
        if trees:
            for group, rate in zip(self.adam.param_groups, self.rates, strict=True):
                group["lr"] = rate * self.schedule.rate_factor(step)
            norm = self.accelerator.clip_grad_norm_(list(self.parameters.values()), _MAX_GRADIENT_NORM)
            if not self.accelerator.scaler:  # float16 overflows now and then, and skips those steps
                _require_finite([float(norm)], f"gradient at step {step + 1}")
            self.optimiser.step()
            self.optimiser.zero_grad()
        return means

    @torch.no_grad()
    def validate(self, dialogues: Sequence[Dialogue], stop: Event | None = None) -> dict[Task, float] | None:
        """Mean losses, with the captions, without them, or both: as the model is trained. None if stopped."""
        self.network.eval()
        share = self.settings.caption_share
        ways = [way for way, used in [(True, share > 0), (False, share < 1)] if used]
        items = [(d, way) for d in dialogues for way in (ways if d.caption else ways[:1])]
        totals: dict[Task, float] = defaultdict(float)
        counts: dict[Task, float] = defaultdict(float)
        for first in range(0, len(items), _VALIDATION_GROUP):
            trees = self._trees(items[first : first + _VALIDATION_GROUP])
            for task, count in target_counts(trees).items():
                counts[task] += count
            for losses in self._passes(trees):
                if stop and stop.is_set():
                    return None
                for task, loss in losses.items():
                    totals[task] += loss.item()
        _require_finite(totals.values(), "validation loss")
        return {task: totals[task] / counts[task] for task in totals}

    def save_checkpoint(self, path: Path, progress: dict[str, float | None]) -> None:
        tensors = {f"weight/{name}": value for name, value in self.model.learnt().items()}
        for name, parameter in self.parameters.items():
            tensors |= {f"{kind}/{name}": value for kind, value in self.adam.state[parameter].items()}
        scaler = self.accelerator.scaler
        header = _CheckpointHeader(
            progress=progress, loss_scaler=scaler and scaler.state_dict(), frozen_checksum=self.frozen_checksum
        )
        with replacing(path) as partial:
            save_file(tensors, partial, header.as_metadata(arrays_of(tensors.values())))

    def load_checkpoint(self, path: Path) -> dict[str, float | None]:
        header = _CheckpointHeader.read_checked(path)
        if header.frozen_checksum not in (None, self.frozen_checksum):
            raise UserError(
                f"The backbone {self.settings.backbone} has changed since this run began.\n"
                "Put the old one back, or pass --run NEW_NAME."
            )
        state = self.network.state_dict()
        for key, value in load_file(path).items():
            kind, name = key.split("/")
            if kind == "weight":
                state[name].copy_(value)
            else:
                parameter = self.parameters[name]
                self.adam.state[parameter][kind] = value.to(parameter.device, copy=True)
        if self.accelerator.scaler and header.loss_scaler:
            counts = {key: int(header.loss_scaler[key]) for key in ("growth_interval", "_growth_tracker")}
            self.accelerator.scaler.load_state_dict(header.loss_scaler | counts)
        return header.progress

    def _backward(self, trees: Sequence[Tree]) -> dict[Task, float] | None:
        """Accumulates the gradients and returns the mean losses; or None, if smaller passes might fit in memory."""
        counts = target_counts(trees)
        means: dict[Task, float] = defaultdict(float)
        try:
            for losses in self._passes(trees):
                self.accelerator.backward(sum(self.settings.tasks[t] * losses[t] / counts[t] for t in losses))
                for task, loss in losses.items():
                    means[task] += loss.item() / counts[task]
        except torch.OutOfMemoryError:
            if self.pass_positions < min(map(len, trees)):
                raise
            return None
        return means

    def _trees(self, items: Iterable[tuple[Dialogue, bool]]) -> list[Tree]:
        trees = []
        for dialogue, with_caption in items:
            rows = self.model.fitted_rows(self.rows_of(dialogue.video)) if self.rows_of else None
            row_count = 0 if rows is None else len(rows)
            trees += merge(examples_of(dialogue, row_count, with_caption, self.model.builder, self.settings), rows)
        return trees

    def _passes(self, trees: Sequence[Tree]) -> Iterator[dict[Task, torch.Tensor]]:
        for group in group_by_size([len(tree) for tree in trees], self.pass_positions):
            if self.unfused_attention:
                is_short = len(trees[group[0]]) <= _MAX_UNFUSED_POSITIONS
                self.network.backbone.config._attn_implementation = "eager" if is_short else self.usual_attention
            with self.accelerator.autocast():
                losses = summed_losses(self.network, [trees[index] for index in group])
            yield losses


def _mixed_precision(precision: str, device: torch.device) -> str:
    if precision == "auto" and device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if precision == "auto" and device.type == "cpu":  # without these instructions, bfloat16 is slower
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
    return "bf16" if precision == "bfloat16" else "no"
