"""How the processes of one training run share a batch, and add up their results. Alone, a process has it all.

Not DistributedDataParallel, which expects every process to make the same number of backward passes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

_Item = TypeVar("_Item")


def own_share(accelerator: Accelerator, items: Sequence[_Item]) -> Sequence[_Item]:
    return items[accelerator.process_index :: accelerator.num_processes]


def summed(values: Mapping[_Item, float]) -> dict[_Item, float]:
    totals: dict[_Item, float] = defaultdict(float)
    for part in gather_object([dict(values)]):
        for key, value in part.items():
            totals[key] += value
    return dict(totals)


def sum_gradients(accelerator: Accelerator, parameters: Sequence[torch.Tensor]) -> None:
    """A parameter that no process used keeps no gradient, so that Adam leaves it alone."""
    if accelerator.num_processes == 1:
        return
    for index in sorted(summed({index: 1 for index, p in enumerate(parameters) if p.grad is not None})):
        if (parameter := parameters[index]).grad is None:
            parameter.grad = torch.zeros_like(parameter)
        torch.distributed.all_reduce(parameter.grad)  # in place; accelerate's `reduce` would copy it
