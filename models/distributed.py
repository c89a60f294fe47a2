"""Data-parallel training: the processes that `torchrun` or `accelerate launch` started. Alone, this loads no torch."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline.data.errors import UserError

if TYPE_CHECKING:
    import torch

_Item = TypeVar("_Item")
_REFUSED = "refused"
_BUCKET_VALUES = 1 << 25


class ProcessGroup:
    """The main process alone writes and prints. Every process must make the same calls, in the same order."""

    def __init__(self, device: str | None = None, launched: bool = False) -> None:
        self.device, self.rank, self.world_size = device, 0, 1
        self.has_begun = False
        if launched:
            import torch
            from accelerate import PartialState

            if device not in (None, "cpu", "cuda"):
                raise UserError("The launcher gives each process its GPU. Choose them with CUDA_VISIBLE_DEVICES.")
            if device == "cuda" and not torch.cuda.is_available():
                raise UserError("This machine has no usable GPU. Pass --device cpu.")
            state = PartialState(cpu=device == "cpu" or not torch.cuda.is_available())
            self.device, self.rank, self.world_size = str(state.device), state.process_index, state.num_processes

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_gather(self, value: object) -> list[Any]:
        if self.world_size == 1:
            return [value]
        from accelerate.utils import gather_object

        values = list(gather_object([value]))
        if _REFUSED in values and value != _REFUSED:
            raise SystemExit(1)  # the process that refused says why
        return values

    def broadcast(self, value: object) -> Any:
        """The main process's value. The others wait here until it has one."""
        return self.all_gather(value)[0]

    def barrier(self) -> None:
        self.all_gather(None)

    def begin(self) -> None:
        """Until now, one process's refusal ends the others quietly."""
        self.barrier()
        self.has_begun = True

    def shard(self, items: Sequence[_Item]) -> Sequence[_Item]:
        return items[self.rank :: self.world_size]

    def sum(self, values: Mapping[_Item, float]) -> dict[_Item, float]:
        totals: dict[_Item, float] = defaultdict(float)
        for part in self.all_gather(dict(values)):
            for key, value in part.items():
                totals[key] += value
        return dict(totals)

    def sum_gradients(self, parameters: Sequence["torch.Tensor"]) -> None:
        """Not DistributedDataParallel, which expects every process to make the same number of backward passes."""
        import torch

        if self.world_size == 1:
            return
        # A parameter that no process used keeps no gradient, so that Adam leaves it alone.
        used = self.sum({index: 1 for index, p in enumerate(parameters) if p.grad is not None})
        bucket: list[torch.Tensor] = []  # one exchange for many parameters, as each has a delay of its own
        values, last = 0, max(used, default=None)
        for index in sorted(used):
            parameter = parameters[index]
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            bucket.append(parameter.grad)
            values += parameter.numel()
            if values >= _BUCKET_VALUES or index == last:
                torch.distributed.all_reduce(joined := torch.cat([gradient.flatten() for gradient in bucket]))
                for gradient, total in zip(bucket, joined.split([it.numel() for it in bucket]), strict=True):
                    gradient.copy_(total.view_as(gradient))
                bucket, values = [], 0


@contextmanager
def process_group(device: str | None) -> Iterator[ProcessGroup]:
    group = ProcessGroup(device, launched="LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1)
    try:
        yield group
    except (UserError, OSError):
        if not group.has_begun:
            group.all_gather(_REFUSED)
        raise
    if group.world_size > 1:
        from accelerate import PartialState

        group.barrier()
        PartialState().destroy_process_group()
