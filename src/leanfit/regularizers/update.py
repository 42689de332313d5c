"""Edits to the weights, and the update that runs them all in one pass where the kernel can."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leanfit.hardware import spread
from leanfit.kernels import update as kernel

_PIECE = 16384  # Floats in a task: with its gradient, moments and average, it stays in L2.
_WORTH_A_THREAD = 100_000


class Stage(IntEnum):
    """The order of edits within a step, whatever the order of the recipe."""

    BEFORE_STEP = 0
    STEP = 1
    THRESHOLD = 2
    PROJECT = 3
    MASK = 4
    AVERAGE = 5


class Instruction(NamedTuple):
    """An edit as `kernels.update` takes it. `amount` is a number, or an array over the members."""

    operation: int
    amount: Any
    tensors: Sequence[Tensor] = ()
    numbers: Sequence[float] = ()


class Edit(ABC):
    """One in-place change to one parameter, made at every step."""

    stage: ClassVar[Stage]
    weight: Tensor

    #: Floats of scratch that the instruction needs. An edit that needs any gets whole matrices, not pieces.
    scratch_floats = 0

    @abstractmethod
    def apply(self) -> None:
        """The edit in plain PyTorch, for any device and precision."""

    def instruction(self) -> Instruction | None:
        """The same edit for the fused kernel, if it has one."""
        return None


def _kernel_can_read(tensor: Tensor) -> bool:
    plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_sparse
    return plain and tensor.is_cpu and tensor.dtype is torch.float32 and tensor.is_contiguous()


class Update:
    """A set of edits, grouped by parameter. `fused=False` keeps to the plain forms."""

    def __init__(self, edits: Iterable[Edit], members: int, fused: bool = True) -> None:
        by_weight: dict[int, list[Edit]] = {}
        for edit in sorted(edits, key=lambda edit: edit.stage):
            if edit.weight.numel():
                by_weight.setdefault(id(edit.weight), []).append(edit)
        self._chains = sorted(by_weight.values(), key=lambda chain: -chain[0].weight.numel())
        self._members, self._fused = members, fused
        self._tasks: dict[tuple[int, ...], tuple[np.ndarray, int, int]] = {}

    def __call__(self) -> None:
        fused, instructions, weights = [], [], []
        for number, chain in enumerate(self._chains):
            weight = chain[0].weight
            own = self._instructions(chain) if self._fused else None
            if own is None:
                with torch.no_grad():
                    for edit in chain:
                        edit.apply()
            else:
                fused.append(number)
                instructions += own
                weights += [weight.data_ptr()] * len(own)
        if fused:
            self._launch(tuple(fused), instructions, weights)

    @staticmethod
    def _instructions(chain: list[Edit]) -> list[Instruction] | None:
        found = []
        if not _kernel_can_read(chain[0].weight):
            return None
        for edit in chain:
            instruction = edit.instruction()
            if instruction is None or not all(map(_kernel_can_read, instruction.tensors)):
                return None
            found.append(instruction)
        return found

    def _launch(self, fused: tuple[int, ...], instructions: list[Instruction], weights: list[int]) -> None:
        if fused not in self._tasks:
            self._tasks[fused] = self._plan([self._chains[number] for number in fused])
        tasks, scratch, threads = self._tasks[fused]
        amounts = np.empty((len(instructions), self._members))
        addresses = np.zeros((len(instructions), kernel.N_TENSORS), np.int64)
        numbers = np.zeros((len(instructions), kernel.N_NUMBERS))
        for row, (operation, amount, tensors, own_numbers) in enumerate(instructions):
            amounts[row] = amount
            addresses[row, : 2 + len(tensors)] = (operation, weights[row], *[tensor.data_ptr() for tensor in tensors])
            if own_numbers:
                numbers[row, : len(own_numbers)] = own_numbers
        spread(kernel.run_update, tasks, addresses, numbers, amounts, tasks=threads, scratch_floats=scratch)

    def _plan(self, chains: list[list[Edit]]) -> tuple[np.ndarray, int, int]:
        """The tasks, the scratch that they need, and how many threads they are worth."""
        tasks, first = [], 0
        for chain in chains:
            size = chain[0].weight.numel() // self._members
            piece = size if any(edit.scratch_floats for edit in chain) else _PIECE
            for member in range(self._members):
                for start in range(0, size, piece):
                    tasks.append((first, first + len(chain), member, member * size + start, min(piece, size - start)))
            first += len(chain)
        tasks.sort(key=lambda task: task[2])  # A member stays on the core that made its gradients.
        scratch = max(edit.scratch_floats for chain in chains for edit in chain)
        work = sum(task[4] * (task[1] - task[0]) for task in tasks) * (3 if scratch else 1)
        return np.array(tasks, np.int64), scratch, 1 + work // _WORTH_A_THREAD
