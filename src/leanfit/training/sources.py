"""A user's data as batches: tensors, a `Dataset`, a `DataLoader`, or any stream of batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, tee
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils import data as torch_data

from leanfit.errors import DataError
from leanfit.training.batches import batches_per_epoch, shuffled_batches

BATCH_SIZE = 128


def to_device(batch: Any, device: torch.device) -> Any:
    batch = dict(batch) if isinstance(batch, Mapping) else batch
    return batch if device.type == "cpu" else pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), batch)


@dataclass(frozen=True)
class Numbered:
    """Data whose rows have numbers, so that it can be split and resampled. `rows` may repeat."""

    load: Callable[[Iterable[np.ndarray]], Iterator[Any]]
    rows: np.ndarray
    batch_size: int
    targets: Tensor | None = None
    keeps_order: bool = True  # A user's collate function may sort a batch, or drop rows from it.

    @property
    def steps_per_epoch(self) -> int:
        return batches_per_epoch(len(self.rows), self.batch_size)

    def only(self, rows: np.ndarray) -> "Numbered":
        return replace(self, rows=rows)

    def training_batches(self, seed: int, start: int) -> Iterator[tuple[Any, np.ndarray | None]]:
        """Batches without end, each with its rows' numbers."""
        asked, told = tee(shuffled_batches(self.rows, self.batch_size, seed, start))
        return zip(self.load(asked), told, strict=False)

    def in_order(self, scale: int = 1) -> Iterator[Any]:
        return self.load(np.array_split(self.rows, batches_per_epoch(len(self.rows), scale * self.batch_size)))

    def row_by_row(self) -> Iterator[Any]:
        """Batches whose rows are certain to come in the order of `rows`."""
        return self.in_order(4) if self.keeps_order else self.load(self.rows[:, None])


@dataclass(frozen=True)
class Stream:
    """Batches as the user's iterable gives them."""

    batches: Iterable[Any]
    steps_per_epoch: int

    def training_batches(self, seed: int, start: int) -> Iterator[tuple[Any, np.ndarray | None]]:
        while True:  # Training resumes only between epochs, where the checkpoint restores the random state.
            given = 0
            for batch in islice(self.batches, self.steps_per_epoch):
                given += 1
                yield batch, None
            if not given:
                raise DataError("The data gave no batch in a later epoch. It must be iterable again and again.")

    def in_order(self, scale: int = 1) -> Iterator[Any]:
        return iter(self.batches)


Source = Numbered | Stream


def _as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise DataError(
            f"The data must be numbers, but one part holds {array.dtype}. For a raw table, use LeanClassifier."
        )
    return torch.tensor(array, dtype=torch.get_default_dtype() if array.dtype.kind == "f" else None)


def _from_tensors(data: Any, batch_size: int) -> Numbered:
    names = list(data) if isinstance(data, Mapping) else None
    tensors = [_as_tensor(values) for values in (data.values() if names else data)]
    lengths = [len(tensor) if tensor.ndim else 0 for tensor in tensors]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise DataError(f"The tensors must all have the same number of rows, one or more; they have {lengths}.")

    def load(batches: Iterable[np.ndarray]) -> Iterator[Any]:
        for rows in batches:
            index = torch.from_numpy(rows)
            parts = [tensor.index_select(0, index.to(tensor.device)) for tensor in tensors]
            yield dict(zip(names, parts, strict=True)) if names else tuple(parts)

    return Numbered(load, np.arange(lengths[0]), batch_size, tensors[1] if len(tensors) == 2 and not names else None)


def _from_dataset(dataset: Any, batch_size: int, loader: torch_data.DataLoader | None = None) -> Numbered:
    if type(dataset) is torch_data.TensorDataset and (
        loader is None or loader.collate_fn is torch_data.default_collate
    ):
        return _from_tensors(dataset.tensors, batch_size)
    if not len(dataset):
        raise DataError("The dataset has no rows.")
    options = (
        {}
        if loader is None
        else {name: getattr(loader, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
    )

    def load(batches: Iterable[np.ndarray]) -> Iterator[Any]:
        # With its own generator, making a loader leaves the global random stream alone.
        sampler = (rows.tolist() for rows in batches)
        return iter(torch_data.DataLoader(dataset, batch_sampler=sampler, generator=torch.Generator(), **options))

    plain = loader is None or loader.collate_fn is torch_data.default_collate
    return Numbered(load, np.arange(len(dataset)), batch_size, keeps_order=plain)


def _renumbered(loader: torch_data.DataLoader) -> Numbered | None:
    """A loader's rows, unless its sampler does something that ours would undo."""
    sampler, dataset = loader.sampler, loader.dataset
    if loader.batch_size is None or isinstance(dataset, torch_data.IterableDataset):
        return None
    if type(sampler) is torch_data.SubsetRandomSampler:
        return _from_dataset(torch_data.Subset(dataset, sampler.indices), loader.batch_size, loader)
    once_each = type(sampler) is torch_data.RandomSampler and not sampler.replacement and len(sampler) == len(dataset)  # type: ignore[arg-type]
    return (
        _from_dataset(dataset, loader.batch_size, loader)
        if once_each or type(sampler) is torch_data.SequentialSampler
        else None
    )


def _is_list_of_examples(data: Any) -> bool:
    """A batch's tensors all have a row for each example. One example's do not."""
    if not (isinstance(data, list) and data and isinstance(data[0], tuple | list)):
        return False
    shapes = [np.shape(part) for part in data[0]]
    return () in shapes or len({shape[0] for shape in shapes}) > 1


def as_source(data: Any, batch_size: int | None, renumber: bool) -> Source:
    """With `renumber`, a `DataLoader` is opened up so that its rows can be split; without, it is used as it is."""
    size = batch_size or BATCH_SIZE
    if isinstance(data, Tensor | np.ndarray):
        raise DataError("Give the data as a tuple, such as (x, y).")
    if isinstance(data, Mapping) or (
        isinstance(data, tuple | list) and data and all(hasattr(part, "shape") for part in data)
    ):
        return _from_tensors(data, size)
    if isinstance(data, torch_data.IterableDataset):
        data = torch_data.DataLoader(data, size)
    elif isinstance(data, torch_data.DataLoader):
        if renumber and (numbered := _renumbered(data)) is not None:
            return numbered
    elif _is_list_of_examples(data) or (hasattr(data, "__getitem__") and not isinstance(data, tuple | list | str)):
        return _from_dataset(data, size)
    if not isinstance(data, Iterable) or isinstance(data, Iterator | str):
        raise DataError(
            "The data must be tensors such as (x, y), a Dataset, a DataLoader, or batches that can be read once "
            f"for each epoch; got a {type(data).__name__}."
        )
    try:
        length = len(data)  # type: ignore[arg-type]
    except TypeError:
        length = sum(1 for _ in data)
    if not length:
        raise DataError("The data gives no batch.")
    return Stream(data, length)
