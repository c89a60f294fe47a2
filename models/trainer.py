"""Optimiser steps and validation."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from pipeline.data.dialogues import Dialogue
from pipeline.data.errors import UserError
from pipeline.data.packed_weights import is_bfloat16_cpu, is_bfloat16_gpu
from pipeline.data.tensor_files import checksum
from pipeline.models.distributed import ProcessGroup
from pipeline.models.embedder_start import Offset
from pipeline.models.losses import examples_of, summed_losses, target_counts
from pipeline.models.model import DialogueModel, arrays_of
from pipeline.models.packing import Tree, group_by_size, merge
from pipeline.models.schedule import Schedule
from pipeline.models.settings import Task
from pipeline.models.tree_attention import TREE_ATTENTION

_MAX_GRADIENT_NORM = 1.0
# Positions in one pass. A step accumulates over passes, so this affects only speed and memory.
_PASS_POSITIONS = {"cpu": 512, "other": 4096}
_VALIDATION_GROUP = 16  # dialogues between two looks at whether to stop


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
        offsets: Mapping[str, Offset] | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        """`offsets` are added to the training videos' projected rows; see `aim_at_words`."""
        self.offsets, self.group = offsets or {}, group or ProcessGroup()
        self.model, self.schedule, self.rows_of = model, schedule, rows_of
        self.settings = settings = model.card.settings
        frozen = (p for p in model.network.parameters() if not p.requires_grad)  # with LoRA, the whole backbone
        self.frozen_checksum = model.card.pretrained.checksum if model.card.pretrained else checksum(arrays_of(frozen))
        precision = _mixed_precision(settings.precision, device)
        if settings.lora_rank and precision != "no":
            from pipeline.models.backbones.lora import narrow_frozen_layers

            narrow_frozen_layers(model.network.backbone, torch.bfloat16 if precision == "bf16" else torch.float16)
        if settings.gradient_checkpointing:
            model.network.enable_gradient_checkpointing()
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
        config = self.network.backbone.config.get_text_config()
        if device.type == "cpu" and precision == "bf16" and config._attn_implementation == "sdpa":
            config._attn_implementation = TREE_ATTENTION
        self._loader, self._next = ThreadPoolExecutor(1), dict[int, Future[list[Tree]]]()  # by step

    def step(self, step: int, dialogues: Sequence[Dialogue]) -> dict[Task, float]:
        seeds = np.random.SeedSequence([self.settings.seed, step]).generate_state(self.group.world_size)
        torch.manual_seed(int(seeds[self.group.rank]))
        self.network.train()
        trees = self._batch(step, dialogues)
        counts = self.group.sum(target_counts(trees))
        while (own_means := self._backward(trees, counts)) is None:
            self.pass_positions //= 2
            self.adam.zero_grad()
        means = self.group.sum(own_means)
        _require_finite(means.values(), f"loss at step {step + 1}")
        if counts:
            if not trees:  # the loss scaler must have seen a backward pass
                self.accelerator.backward(0 * next(iter(self.parameters.values())).sum())
            self.group.sum_gradients(list(self.parameters.values()))
            for group, rate in zip(self.adam.param_groups, self.rates, strict=True):
                group["lr"] = rate * self.schedule.rate_factor(step)
            norm = self.accelerator.clip_grad_norm_(list(self.parameters.values()), _MAX_GRADIENT_NORM)
            if not self.accelerator.scaler:  # float16 overflows now and then, and skips those steps
                _require_finite([float(norm)], f"gradient at step {step + 1}")
            self.optimiser.step()
            self.optimiser.zero_grad()
        return means

    @torch.no_grad()
    def validate(
        self, dialogues: Sequence[Dialogue], is_stopped: Callable[[], bool] = lambda: False
    ) -> dict[Task, float] | None:
        """Mean losses, with the captions, without them, or both: as the model is trained. None if stopped."""
        self.network.eval()
        share = self.settings.caption_share
        ways = [way for way, used in [(True, share > 0), (False, share < 1)] if used]
        items = [(d, way) for d in dialogues for way in (ways if d.caption else ways[:1])]
        totals: dict[Task, float] = defaultdict(float)
        counts: dict[Task, float] = defaultdict(float)
        size = _VALIDATION_GROUP * self.group.world_size
        for first in range(0, len(items), size):
            if is_stopped():
                return None
            # In the loader's thread, because two cannot share a tokeniser.
            trees = self._loader.submit(self._trees, self.group.shard(items[first : first + size])).result()
            for task, count in target_counts(trees).items():
                counts[task] += count
            for losses in self._passes(trees):
                for task, loss in losses.items():
                    totals[task] += loss.item()
        totals, counts = self.group.sum(totals), self.group.sum(counts)
        _require_finite(totals.values(), "validation loss")
        return {task: totals[task] / counts[task] for task in totals}

    def _batch(self, step: int, dialogues: Sequence[Dialogue]) -> list[Tree]:
        """The next step's rows are read, and its sequences built, while this one runs."""

        def load(step: int) -> Future[list[Tree]]:
            items = [(dialogues[index], caption) for index, caption in self.group.shard(self.schedule.batch(step))]
            return self._loader.submit(self._trees, items, with_offsets=True)

        current = self._next.get(step) or load(step)
        self._next = {step + 1: load(step + 1)} if step + 1 < self.schedule.steps else {}
        return current.result()

    def _backward(self, trees: Sequence[Tree], counts: dict[Task, float]) -> dict[Task, float] | None:
        """Accumulates the gradients and returns the mean losses; or None, if smaller passes might fit in memory."""
        sums: dict[Task, list[torch.Tensor]] = defaultdict(list)  # read at the end, so that no pass waits for a GPU
        try:
            for losses in self._passes(trees):
                self.accelerator.backward(sum(self.settings.tasks[t] * losses[t] / counts[t] for t in losses))
                for task, loss in losses.items():
                    sums[task].append(loss.detach())
        except torch.OutOfMemoryError:
            if self.pass_positions < min(map(len, trees)):
                raise
            return None
        return {task: sum(torch.stack(parts).tolist()) / counts[task] for task, parts in sums.items()}

    def _trees(self, items: Iterable[tuple[Dialogue, bool]], with_offsets: bool = False) -> list[Tree]:
        trees = []
        for dialogue, with_caption in items:
            rows = self.model.fitted_rows(self.rows_of(dialogue.video)) if self.rows_of else None
            if rows is not None and self.offsets and with_offsets:
                offsets = np.zeros((len(rows), len(next(iter(self.offsets.values())).direction)), np.float32)
                if dialogue.video in self.offsets:
                    offsets += np.outer(*self.offsets[dialogue.video])
                rows = np.hstack([rows, offsets])
            row_count = 0 if rows is None else len(rows)
            trees += merge(examples_of(dialogue, row_count, with_caption, self.model.builder, self.settings), rows)
        return trees

    def _passes(self, trees: Sequence[Tree]) -> Iterator[dict[Task, torch.Tensor]]:
        for group in group_by_size([len(tree) for tree in trees], self.pass_positions):
            with self.accelerator.autocast():
                losses = summed_losses(self.network, [trees[index] for index in group])
            yield losses


def _mixed_precision(precision: str, device: torch.device) -> str:
    if precision == "auto" and device.type == "cuda":
        return "bf16" if is_bfloat16_gpu(device) else "fp16"
    return "bf16" if precision == "bfloat16" or (precision == "auto" and is_bfloat16_cpu(device)) else "no"
