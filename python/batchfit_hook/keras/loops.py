"""Drives Keras' `fit`, `evaluate` and `predict` through a few batches each."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Hashable, Iterator
from typing import Any

from ..imports import when_imported
from ..patching import Args, Kwargs, Leave, argument, around, shielded
from ..rehearsal import source
from ..rehearsal.director import Rehearsal
from ..rehearsal.padding import gathered, rows_in
from ..rehearsal.passes import Choice, Draw, Pass
from ..session import Session
from . import datasets

# Where these come among `fit`'s arguments.
_EPOCHS, _INITIAL_EPOCH, _VALIDATION_FREQUENCY = 4, 12, 16


class _Epoch:
    """One pass of an `EpochIterator`, which gives out the same data iterator for each step."""

    def __init__(self, rehearsal: Rehearsal, epochs: Any, choices: dict[Hashable, Choice]) -> None:
        self._rehearsal = rehearsal
        self._epochs = epochs
        self._choices = choices
        self._adapter = epochs.data_adapter
        dataset = getattr(self._adapter, "_dataset", None)
        self._dataset = dataset if datasets.is_dataset(dataset) else None
        # By the identity of the batch that each one gives.
        self._iterators: dict[int, Any] = {}
        lines = tuple(line for _, line in source.site())
        self._name = lines, rehearsal.declared, str(getattr(dataset, "element_spec", ""))
        batches = epochs.num_batches
        total = batches and -(-batches // epochs.steps_per_execution)
        self.pass_: Pass = rehearsal.open(self._name, total, self._choose)
        self.pass_.may_end = True
        self.rows_total = getattr(self._adapter, "_num_samples", None)
        if self._dataset is not None:
            self.pass_.rows = datasets.batch_size_of(self._dataset)
            self.rows_total = datasets.rows_of(self._dataset)
        elif self.rows_total is not None:
            self.pass_.rows = min(self.rows_total, self._adapter.batch_size)
        if epochs.steps_per_epoch:
            self.rows_total = None
        if rehearsal.declared == "predict":
            self.pass_.measures_growth = self.rows_total is None
        # Before the loop's own iterator has filled its buffers, so that two are never held.
        self._choose(rehearsal.declared or "train")

    def draw(self) -> tuple[Draw | None]:
        return (self._rehearsal.draw(self.pass_),)

    def iterator_for(self, draw: Draw, usual: Any) -> Any:
        if draw.batch is None:
            return usual
        if id(draw.batch) not in self._iterators:
            twin = copy.copy(self._epochs)
            twin.data_adapter = self._adapter_of(draw.batch)
            if hasattr(twin, "_distributed_dataset"):
                distribute = twin._distribute_strategy.experimental_distribute_dataset
                twin._distributed_dataset = distribute(twin.data_adapter.get_tf_dataset())
            self._iterators[id(draw.batch)] = iter(twin._get_iterator())
        return self._iterators[id(draw.batch)]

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

    def _choose(self, phase: str) -> Choice:
        if self._name not in self._choices:
            self._choices[self._name] = Choice(gap="streamed")
            self._choices[self._name] = self._scan(phase)
            self._choices[self._name] = self._choices[self._name]._replace(
                remainder=self._remainder()
            )
        return self._choices[self._name]

    def _remainder(self) -> Any:
        if self._epochs.steps_per_execution > 1:
            return None
        if self._dataset is None:
            is_whole = hasattr(self._adapter, "_inputs") and not self._epochs.steps_per_epoch
            return (is_whole and self._adapter.partial_batch_size) or None
        rows = datasets.remainder_of(self._dataset)
        return datasets.first_rows(self._dataset, rows) if rows else None

    def _scan(self, phase: str) -> Choice:
        stage, dataset = self._rehearsal.stage, self._dataset
        if dataset is None:
            return Choice(gap=None if hasattr(self._adapter, "_num_samples") else "streamed")
        if not datasets.may_vary(dataset):
            return Choice()
        if not datasets.is_dense(dataset):
            return Choice(gap="lengths_vary")
        found = datasets.remembered(stage.settings.memo, self._name, dataset, stage.tick)
        heaviest = max(found.worst, key=lambda array: array.size, default=None)
        stage.coverage.scans[self._name] = {
            "phase": phase,
            "rows_scanned": found.rows_scanned,
            "rows_total": self.rows_total,
            "worst_shape": None if heaviest is None else list(heaviest.shape),
        }
        gap = None if found.is_whole else "partial_scan" if self.rows_total else "streamed"
        return Choice(heavy=(found.worst,) if found.varies else (), shuffled=True, gap=gap)


class _Loops:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._choices: dict[Hashable, Choice] = {}
        self._fitting: Any = None
        self._epochs = 1
        self._epochs_run = 0
        self._rows_to_predict: int | None = None

    def watch(self, keras: Any) -> None:
        model = keras.Model
        around(model, "fit", self._on_fit)
        around(model, "evaluate", lambda _args, _kwargs: self._declare("evaluate"))
        for name in ("save", "save_weights"):
            around(model, name, lambda _args, _kwargs: self._on_save())
        around(model, "predict", lambda _args, _kwargs: self._declare("predict"))
        predict = model.predict

        @functools.wraps(predict)
        def predict_all_rows(*args: Any, **kwargs: Any) -> Any:
            self._rows_to_predict = None
            outputs = predict(*args, **kwargs)
            rows = self._rows_to_predict
            is_short = rows is not None and 0 < (shielded(rows_in, outputs) or 0) < rows
            return gathered(outputs, rows) if rows and is_short else outputs

        model.predict = predict_all_rows

    def watch_epochs(self, module: Any) -> None:
        original = module.EpochIterator._enumerate_iterator

        @functools.wraps(original)
        def shortened(epochs: Any) -> Iterator[Any]:
            epoch = shielded(self._open, epochs)
            steps = original(epochs)
            if epoch is None:
                yield from steps
                return
            try:
                for *numbers, iterator in steps:
                    (draw,) = shielded(epoch.draw) or (Draw(),)
                    if draw is None:
                        epochs.data_adapter.on_epoch_end()
                        break
                    chosen = shielded(epoch.iterator_for, draw, iterator)
                    yield (*numbers, iterator if chosen is None else chosen)
            finally:
                shielded(self._close, epoch)

        module.EpochIterator._enumerate_iterator = shortened

    def _open(self, epochs: Any) -> _Epoch | None:
        rehearsal = self._session.rehearsal
        if rehearsal is None or rehearsal.declared is None:
            return None
        epoch = _Epoch(rehearsal, epochs, self._choices)
        if rehearsal.declared == "train" and epoch.pass_.total:
            epoch.pass_.whole_total = epoch.pass_.total * self._epochs
        if rehearsal.declared == "predict":
            self._rows_to_predict = epoch.rows_total
        return epoch

    def _close(self, epoch: _Epoch) -> None:
        rehearsal, one = self._session.rehearsal, epoch.pass_
        assert rehearsal is not None
        if not one.running:
            rehearsal.abandon(one)
            return
        rehearsal.close(one)
        if one.declared == "train" and self._fitting is not None:
            self._epochs_run += 1
            if 1 < self._epochs_run < self._epochs and not rehearsal.stage.steps_to_time(True):
                rehearsal.stage.shorten()
                self._fitting.stop_training = True

    def _declare(self, phase: str) -> Leave | None:
        rehearsal = self._session.rehearsal
        return None if rehearsal is None else rehearsal.declare(phase, feeds=True)

    def _on_save(self) -> Leave | None:
        return self._session.rehearsal.saving() if self._session.rehearsal else None

    def _on_fit(self, args: Args, kwargs: Kwargs) -> Leave | None:
        declared = self._declare("train")
        if declared is None or self._session.rehearsal is None:
            return None
        self._session.rehearsal.training_changed()
        first = argument(args, kwargs, _INITIAL_EPOCH, "initial_epoch", 0)
        epochs = argument(args, kwargs, _EPOCHS, "epochs", 1) - first
        self._fitting, self._epochs, self._epochs_run = args[0], epochs, 0
        if len(args) <= _VALIDATION_FREQUENCY:
            kwargs["validation_freq"] = 1

        def leave(history: Any, returned: bool) -> None:
            self._fitting = None
            declared(history, returned)
            # A script may plot its history against every epoch that it asked for.
            for values in history.history.values() if returned else ():
                values += values[-1:] * (epochs - len(values))

        return leave


def install(session: Session) -> None:
    loops = _Loops(session)
    when_imported("keras", loops.watch)
    when_imported("keras.src.trainers.epoch_iterator", loops.watch_epochs)
