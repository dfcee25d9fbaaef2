"""What a `tf.data` dataset's batches are like, and the heaviest of them."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Hashable, Iterator
from typing import Any, Callable, NamedTuple

from ..real_time import monotonic
from ..rehearsal.rows import SCAN_SECONDS, memo_path


class Found(NamedTuple):
    """`worst` is a batch as NumPy arrays, and `rows` is how many a full batch had."""

    worst: list[Any]
    rows: int
    rows_scanned: int
    is_whole: bool
    varies: bool


def rows_in(arrays: list[Any]) -> int:
    return next((len(array) for array in arrays if array.ndim), 0)


def repeated(arrays: list[Any], rows: int) -> list[Any]:
    return [one[[row % len(one) for row in range(rows)]] if one.ndim else one for one in arrays]


def is_dataset(data: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(data, tf.data.Dataset)


def _stages(dataset: Any) -> Iterator[Any]:
    """The dataset, and each one that it is made from."""
    while dataset is not None:
        yield dataset
        dataset = next(iter(dataset._inputs()), None)


def _batching(dataset: Any) -> Any:
    for stage in _stages(dataset):
        if any(
            word in type(stage).__name__ for word in ("Unbatch", "Rebatch", "Window", "FlatMap")
        ):
            return None
        if hasattr(stage, "_batch_size") or hasattr(stage, "_batch_size_t"):
            return stage
    return None


def batch_size_of(dataset: Any) -> int | None:
    stage = _batching(dataset)
    if stage is None:
        return None
    size = int(stage._batch_size if hasattr(stage, "_batch_size") else stage._batch_size_t)
    return min(size, rows_of(dataset) or size)


def rows_of(dataset: Any) -> int | None:
    """None unless the dataset is its rows, batched, and nothing is dropped or repeated after."""
    stage = _batching(dataset)
    if stage is None or int(stage.cardinality()) != int(dataset.cardinality()):
        return None
    rows = int(next(iter(stage._inputs())).cardinality())
    return rows if rows >= 0 else None


def remainder_of(dataset: Any) -> int:
    """The rows in its short last batch, where it is known to have one."""
    stage, size = _batching(dataset), batch_size_of(dataset)
    if not size or getattr(stage, "_drop_remainder", True) or not is_dense(dataset):
        return 0
    return max(0, int(next(iter(stage._inputs())).cardinality())) % size


def first_rows(dataset: Any, rows: int) -> list[Any]:
    parts = sys.modules["tensorflow"].nest.flatten(next(iter(dataset)))
    return [part[:rows].numpy() if part.shape.rank else part.numpy() for part in parts]


def may_vary(dataset: Any) -> bool:
    tf = sys.modules["tensorflow"]
    return any(
        not isinstance(spec, tf.TensorSpec)
        or spec.dtype == tf.string
        or not spec.shape[1:].is_fully_defined()
        for spec in tf.nest.flatten(dataset.element_spec)
    )


def is_dense(dataset: Any) -> bool:
    tf = sys.modules["tensorflow"]
    return all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(dataset.element_spec))


def remembered(memo: str, name: Hashable, dataset: Any, tick: Callable[[], None]) -> Found:
    """With one batch size throughout, the heaviest row serves for every size that is asked."""
    size = batch_size_of(dataset)
    shuffles = any("Shuffle" in type(stage).__name__ for stage in _stages(dataset))
    path = memo_path(memo, "stream", name)
    if size is not None and os.path.exists(path):
        with open(path, "rb") as file:
            found = Found(*pickle.load(file))
        return found._replace(worst=repeated(found.worst, size), rows=size)
    found = _scan(dataset, by_row=size is not None, tick=tick)
    if size is None:
        return found
    with open(f"{path}.{os.getpid()}", "wb") as file:
        pickle.dump(tuple(found._replace(worst=_heaviest_row(found.worst))), file)
    os.replace(f"{path}.{os.getpid()}", path)
    return found._replace(worst=repeated(found.worst, found.rows)) if shuffles else found


def _scan(dataset: Any, by_row: bool, tick: Callable[[], None]) -> Found:
    tf = sys.modules["tensorflow"]
    deadline = monotonic() + SCAN_SECONDS
    worst: list[Any] = []
    heaviest, most_rows, scanned, row_weights, is_whole = -1, 0, 0, set(), True
    for batch in _once_through(dataset):
        arrays = [part.numpy() for part in tf.nest.flatten(batch)]
        rows = rows_in(arrays)
        row_weight = sum(map(_row_weight, arrays))
        weight = row_weight if by_row else row_weight * rows
        if weight > heaviest:
            worst, heaviest = arrays, weight
        row_weights.add(row_weight)
        most_rows, scanned = max(most_rows, rows), scanned + rows
        tick()
        if monotonic() > deadline:
            is_whole = False
            break
    return Found(worst, most_rows, scanned, is_whole, len(row_weights) > 1)


def _once_through(dataset: Any) -> Any:
    """An endless dataset has shown all its rows after twice the batches that they fill."""
    size = batch_size_of(dataset)
    for stage in _stages(dataset):
        if "Repeat" in type(stage).__name__:
            items = int(next(iter(stage._inputs())).cardinality())
            batched = _batching(stage) is not None
            if items >= 0 and (batched or size):
                return dataset.take(2 * (items if batched else -(-items // (size or 1))))
    return dataset


def _row_weight(array: Any) -> int:
    if array.dtype == object:
        return max(map(len, array.flat), default=0)
    return int(array.size // max(1, len(array))) if array.ndim else 0


def _heaviest_row(arrays: list[Any]) -> list[Any]:
    texts = next((array for array in arrays if array.dtype == object), None)
    row = (
        0 if texts is None else max(range(len(texts)), key=lambda i: _row_weight(texts[i : i + 1]))
    )
    return [array[row : row + 1] if array.ndim else array for array in arrays]


def holding(dataset: Any, arrays: list[Any]) -> Any:
    """One batch without end, with `dataset`'s own signature so that nothing is retraced."""
    tf = sys.modules["tensorflow"]
    specs = tf.nest.flatten(dataset.element_spec)

    def loosened(*parts: Any) -> Any:
        shapes = (spec.shape for spec in specs)
        loose = map(tf.compat.v1.placeholder_with_default, parts, shapes)
        return tf.nest.pack_sequence_as(dataset.element_spec, list(loose))

    parts = tuple(tf.constant(array, spec.dtype) for array, spec in zip(arrays, specs))
    loose = tf.autograph.experimental.do_not_convert(loosened)
    return tf.data.Dataset.from_tensors(parts).map(loose).repeat()
