"""The processes that `torchrun` or `accelerate launch` started on one training run. Alone, this loads no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from data.errors import UserError
from pipeline import console

_REFUSED = "refused"


class Team:
    """The leader alone writes and prints. Every member must make the same calls, in the same order."""

    def __init__(self, device: str | None = None, launched: bool = False) -> None:
        self.device, self.size, self.is_leader = device, 1, True
        self.has_begun = False
        if launched:
            import torch
            from accelerate import PartialState

            if device not in (None, "cpu", "cuda"):
                raise UserError("The launcher gives each process its GPU. Choose them with CUDA_VISIBLE_DEVICES.")
            if device == "cuda" and not torch.cuda.is_available():
                raise UserError("This machine has no usable GPU. Pass --device cpu.")
            state = PartialState(cpu=device == "cpu" or not torch.cuda.is_available())
            self.device, self.size, self.is_leader = str(state.device), state.num_processes, state.is_main_process

    def leaders(self, value: object) -> Any:
        """The leader's value. The others wait here until it has one."""
        return self._everyones(value)[0]

    def wait(self) -> None:
        self._everyones(None)

    def begin(self) -> None:
        """Until now, one member's refusal ends the others quietly."""
        self.wait()
        self.has_begun = True

    def any(self, flag: bool) -> bool:
        return any(self._everyones(flag))

    def _everyones(self, value: object) -> list[Any]:
        if self.size == 1:
            return [value]
        from accelerate.utils import gather_object

        values = list(gather_object([value]))
        if _REFUSED in values and value != _REFUSED:
            raise SystemExit(1)  # the member that refused says why
        return values


@contextmanager
def joined(device: str | None) -> Iterator[Team]:
    team = Team(device, launched="LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1)
    try:
        with nullcontext() if team.is_leader else console.silence():
            yield team
    except (UserError, OSError):
        if not team.has_begun:
            team.leaders(_REFUSED)
        raise
    if team.size > 1:
        from accelerate import PartialState

        team.wait()
        PartialState().destroy_process_group()
