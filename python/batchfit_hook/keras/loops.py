"""The epochs of Keras' `fit`, `evaluate` and `predict`, and the batch that each step is given."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from ..frames import users_line
from ..imports import when_imported
from ..patching import Args, Kwargs, Leave, argument, around, replace, shielded
from ..real_time import perf_counter
from ..rehearsal.director import Rehearsal
from ..rehearsal.passes import Choice, Feed, Pass
from ..session import Session
from ..shapes import Shapes, shapes_in
from . import datasets

# Where these come among `fit`'s arguments.
_EPOCHS, _INITIAL_EPOCH = 4, 12
# The worst batch follows the timed ones.
_WORST_AT = 4


class _Data(Feed):
    # Every batch's shape is known or bounded, so a replayed step need not load one.
    is_known = False
    remainder: Any = None


class _Epoch:
    """One pass of an `EpochIterator`, which gives out the same data iterator for each step."""

    def __init__(self, rehearsal: Rehearsal, epochs: Any) -> None:
        self._rehearsal = rehearsal
        self._epochs = epochs
        self._adapter = epochs.data_adapter
        dataset = getattr(self._adapter, "_dataset", None)
        self._dataset = dataset if datasets.is_dataset(dataset) else None
        # By the identity of the batch that each one gives.
        self._iterators: dict[int, Any] = {}
        batches = epochs.num_batches
        self._name = users_line(), rehearsal.declared, str(getattr(dataset, "element_spec", ""))
        is_new = self._name not in rehearsal.feeds
        feed = rehearsal.feeds.setdefault(self._name, _Data(users_line()))
        assert isinstance(feed, _Data)
        self._feed = feed
        self.pass_ = Pass(feed, batches and -(-batches // epochs.steps_per_execution))
        if is_new:
            # Before the loop's own iterator has filled its buffers, so that two are never held.
            started = perf_counter()
            self._scan()
            rehearsal.off_the_clock(started)

    def draw(self, usual: Any) -> tuple[Any, Shapes | None] | None:
        """The step's iterator, and sizes that tell its batch from others. None ends the epoch."""
        feed, one, settings = self._feed, self.pass_, self._rehearsal.settings
        self._rehearsal.draw(one)
        is_last = one.handed + 1 == one.total
        if is_last and feed.remainder is not None and settings.full_batches:
            feed.dropped_short_batch = True
            return None
        if self._rehearsal.is_hurried and one.handed >= _WORST_AT:
            self._rehearsal.close(one, was_cut=True)
            return None
        one.handed += 1
        if not feed.is_known or not settings.chooses_batches:
            return self._loaded(usual)
        self._rehearsal.altered.add("batches")
        if is_last and feed.remainder is not None:
            one.short_at = one.handed
            return self._iterator_for(feed.remainder), [[0], [0, 0]]
        if feed.choice.heavy and one.handed == max(1, min(_WORST_AT, (one.total or 0) - 1)):
            one.worst_at.add(one.handed)
            return self._iterator_for(feed.choice.heavy[-1]), [[0], [0]]
        return usual, [[0]]

    def _loaded(self, usual: Any) -> tuple[Any, Shapes | None]:
        batches = list(itertools.islice(usual, 1)) if self._epochs.steps_per_execution == 1 else []
        return (iter(batches), shapes_in(batches)) if batches else (usual, None)

    def _iterator_for(self, batch: Any) -> Any:
        if id(batch) not in self._iterators:
            twin = copy.copy(self._epochs)
            twin.data_adapter = self._adapter_of(batch)
            if hasattr(twin, "_distributed_dataset"):
                distribute = twin._distribute_strategy.experimental_distribute_dataset
                twin._distributed_dataset = distribute(twin.data_adapter.get_tf_dataset())
            self._iterators[id(batch)] = iter(twin._get_iterator())
        return self._iterators[id(batch)]

    def _adapter_of(self, batch: Any) -> Any:
        """`batch` is arrays for a dataset, and otherwise a count of the adapter's own rows."""
        kind = type(self._adapter)
        if self._dataset is not None:
            return kind(datasets.holding(self._dataset, batch))
        keras = sys.modules["keras"]
        rows = keras.tree.map_structure(
            lambda array: None if array is None else array[:batch], self._adapter._inputs
        )
        return kind(*keras.utils.unpack_x_y_sample_weight(rows), self._adapter.batch_size)

    def _remainder(self) -> Any:
        if self._epochs.steps_per_execution > 1:
            return None
        if self._dataset is None:
            is_whole = hasattr(self._adapter, "_inputs") and not self._epochs.steps_per_epoch
            return (is_whole and self._adapter.partial_batch_size) or None
        rows = datasets.remainder_of(self._dataset)
        return datasets.first_rows(self._dataset, rows) if rows else None

    def _scan(self) -> None:
        feed, dataset, rehearsal = self._feed, self._dataset, self._rehearsal
        total = getattr(self._adapter, "_num_samples", None)
        if dataset is not None:
            feed.rows, total = datasets.batch_size_of(dataset), datasets.rows_of(dataset)
        elif total is not None:
            feed.rows = min(total, self._adapter.batch_size)
        # A prediction must give every row, so its last batch has to be known.
        is_counted = total is not None or rehearsal.declared != "predict"
        feed.is_known = (
            is_counted and bool(self.pass_.total) and (total is not None or dataset is not None)
        )
        if feed.is_known and dataset is not None and datasets.may_vary(dataset):
            feed.is_known = datasets.is_dense(dataset) and self._find_worst(total)
        feed.is_streamed = not feed.is_known
        feed.remainder = self._remainder() if feed.is_known else None

    def _find_worst(self, total: int | None) -> bool:
        report, memo = self._rehearsal.report, self._rehearsal.settings.memo
        found = datasets.remembered(memo, self._name, self._dataset, report.show_activity)
        heaviest = max(found.worst, key=lambda array: array.size, default=None)
        self._feed.scan = {
            "rows_scanned": found.rows_scanned,
            "rows_total": total,
            "knows_longest": found.is_whole,
            "worst_shape": None if heaviest is None else list(heaviest.shape),
        }
        if found.varies and found.is_whole and self._rehearsal.settings.chooses_batches:
            self._feed.choice = Choice(heavy=(found.worst,))
        return found.is_whole


class Loops:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._epochs = 1
        # What tells the batch of the step that comes next, if that may be replayed.
        self.batch: Shapes | None = None

    def install(self) -> None:
        when_imported("keras", self._watch)
        when_imported(
            "keras.src.trainers.epoch_iterator",
            lambda module: replace(module, "EpochIterator._enumerate_iterator", self._choosing),
        )

    def _watch(self, keras: Any) -> None:
        around(keras, "Model.fit", self._on_fit)
        around(keras, "Model.evaluate", lambda _args, _kwargs: self._declare("evaluate"))
        around(keras, "Model.predict", lambda _args, _kwargs: self._declare("predict"))
        for name in ("save", "save_weights"):
            around(keras, f"Model.{name}", lambda _args, _kwargs: self._on_save())
        around(keras, "callbacks.EarlyStopping.on_epoch_end", self._keep_going)

    def _choosing(self, original: Any) -> Any:
        @functools.wraps(original)
        def chosen(epochs: Any) -> Iterator[Any]:
            epoch = shielded(self._open, epochs)
            if epoch is None:
                yield from original(epochs)
                return
            try:
                for *numbers, usual in original(epochs):
                    drawn = epoch.draw(usual)
                    if drawn is None:
                        epochs.data_adapter.on_epoch_end()
                        break
                    iterator, self.batch = drawn
                    yield (*numbers, iterator)
            finally:
                self.batch, epoch.pass_.is_closed = None, True

        return chosen

    def _open(self, epochs: Any) -> _Epoch | None:
        rehearsal = self._session.rehearsal
        if rehearsal is None or rehearsal.declared is None:
            return None
        epoch = _Epoch(rehearsal, epochs)
        if rehearsal.declared == "train" and epoch.pass_.total and self._epochs:
            phase = rehearsal.coverage.phase("train")
            done = phase.steps_run + phase.steps_replayed
            phase.steps_total, self._epochs = done + epoch.pass_.total * self._epochs, 0
        return epoch

    def _declare(self, phase: str) -> Leave | None:
        rehearsal = self._session.rehearsal
        if rehearsal is None:
            return None
        declared, outer = rehearsal.declare(phase), rehearsal.driver_feeds
        rehearsal.driver_feeds = True

        def leave(result: Any, returned: bool) -> None:
            rehearsal.driver_feeds = outer
            declared(result, returned)

        return leave

    def _on_save(self) -> Leave | None:
        return self._session.rehearsal.saving() if self._session.rehearsal else None

    def _on_fit(self, args: Args, kwargs: Kwargs) -> Leave | None:
        declared, rehearsal, model = self._declare("train"), self._session.rehearsal, args[0]
        if declared is None or rehearsal is None:
            return None
        first = argument(args, kwargs, _INITIAL_EPOCH, "initial_epoch", 0)
        self._epochs = argument(args, kwargs, _EPOCHS, "epochs", 1) - first

        def leave(history: Any, returned: bool) -> None:
            declared(history, returned)
            if returned and model.stop_training:
                rehearsal.left_early(users_line())

        return leave

    def _keep_going(self, args: Args, _kwargs: Kwargs) -> None:
        """The real job may go on improving, though a replay's scores do not."""
        if self._session.rehearsal is not None:
            args[0].patience = sys.maxsize
