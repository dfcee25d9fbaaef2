"""Shortens each pass over a DataLoader, from inside its iterator, under any wrapper."""

from __future__ import annotations

import copy
import functools
import time
import weakref
from collections import deque
from collections.abc import Hashable
from typing import Any, Callable

from ..imports import when_imported
from ..patching import after, shielded
from ..rehearsal import source
from ..rehearsal.passes import Choice, Draw
from ..rehearsal.rows import size_of, weight
from ..session import Session
from ..shapes import tensors_in
from .scan import Scan

_FEED = "_batchfit_feed"
# A stream can only be read ahead, and again in every probe, so it gets less time than a scan.
_STREAM_SECONDS = 1.0
_HEAVIEST_AHEAD = object()


class _Feed:
    """One pass. It chooses a batch by its indices, so the loader's own workers still make it."""

    def __init__(
        self, session: Session, loader: Any, name: Hashable, choices: dict[Hashable, Choice]
    ) -> None:
        assert session.rehearsal is not None
        self._session = session
        self._rehearsal = rehearsal = session.rehearsal
        self._loader = loader
        self._name = name
        self._choices = choices
        self._streamed = not _is_indexed(loader)
        self._batch_size = getattr(loader.batch_sampler, "batch_size", None)
        # The indices of the batches that are being made, oldest first.
        self._issued: deque[Any] = deque()
        self._wanted: list[Any] = []
        self._usual: Any = None
        self._first: Any = None
        self._kept: list[Any] = []
        self._phase = ""
        try:
            total = len(loader)
        except (TypeError, NotImplementedError):
            total = None
        self.pass_ = rehearsal.open((name, self._batch_size), total, self._choose)

    def next_index(self, natural: Callable[[], Any]) -> Any:
        index = self._wanted.pop() if self._wanted else self._usual
        index = natural() if index is None else index
        self._issued.append(index)
        self._first = index if self._first is None else self._first
        return index

    def next_batch(self, iterator: Any, natural: Callable[[], Any]) -> Any:
        draw = shielded(self._draw)
        if draw is None:
            return natural()
        if draw[0] is None:
            if getattr(iterator, "_persistent_workers", True) is False and iterator._num_workers:
                iterator._shutdown_workers()
            raise StopIteration
        try:
            batch = self._fetch(iterator, draw[0], natural)
        except StopIteration:
            shielded(self._ran_dry)
            raise
        shielded(self._note, batch)
        return batch

    def _draw(self) -> tuple[Draw | None]:
        return (self._rehearsal.draw(self.pass_),)

    def _ran_dry(self) -> None:
        self.pass_.ran_dry()
        if self._streamed and self.pass_.choice is not None:
            self._rehearsal.coverage.gaps.pop((self.pass_.key, "scan"), None)
        self.pass_.total = self.pass_.handed
        self._rehearsal.close(self.pass_)

    def _fetch(self, iterator: Any, draw: Draw, natural: Callable[[], Any]) -> Any:
        wanted = draw.batch
        if wanted is _HEAVIEST_AHEAD:
            return self._heaviest_ahead(natural)
        if self._kept:
            return copy.copy(self._kept[0])
        if wanted is not None:
            choice = self.pass_.choice
            self._usual = choice.typical if choice else None
            if all(index is not wanted for index in self._issued):
                self._wanted = [wanted]
                if iterator._num_workers and not self._issued:
                    iterator._try_put_index()
            with self._rehearsal.stage.iterations.log.off_the_clock():
                while self._issued and self._issued[0] is not wanted:
                    self._take(natural)
        return self._take(natural)

    def _take(self, natural: Callable[[], Any]) -> Any:
        try:
            return natural()
        finally:
            index = self._issued.popleft() if self._issued else None
            if self._loader.batch_sampler is not None and hasattr(index, "__len__"):
                rows = len(index) if self._batch_size else -1  # type: ignore[arg-type]
                if not self._streamed:
                    self.pass_.rows = max(rows, self.pass_.rows or -1)

    def _note(self, batch: Any) -> None:
        self.pass_.handed_bytes = _bytes_in(batch)
        shapes = size_of(batch, texts=False) if self._streamed else ()
        if any(self._batch_size in shape[:2] for shape in shapes):
            self.pass_.rows = self._batch_size

    def _heaviest_ahead(self, natural: Callable[[], Any]) -> Any:
        """Read on in a stream without running the model, and give the heaviest batch met."""
        if self._kept:
            return copy.copy(self._kept[0])
        coverage, key = self._rehearsal.coverage, self.pass_.key
        first_time = key not in self._rehearsal.stage.rehearsed
        heaviest = self._take(natural)
        size, read = size_of(heaviest), 0
        deadline = time.monotonic() + _STREAM_SECONDS * first_time
        with self._rehearsal.stage.iterations.log.off_the_clock():
            while time.monotonic() < deadline:
                try:
                    batch = self._take(natural)
                except StopIteration:
                    coverage.gaps.pop((key, "scan"), None)
                    self._kept = [copy.copy(heaviest)]
                    self.pass_.total = self.pass_.handed + read
                    break
                read += 1
                if weight(size_of(batch)) > weight(size):
                    heaviest, size = batch, size_of(batch)
                del batch
        if first_time:
            coverage.scans[self._name] = {
                "phase": self._phase,
                "rows_scanned": (self.pass_.handed + read) * (self._batch_size or 1),
                "rows_total": None,
                "worst_shape": list(max(size, key=lambda one: weight((one,)))) if size else None,
            }
        return heaviest

    def _choose(self, phase: str) -> Choice:
        self._phase = phase
        key, stage = self.pass_.key, self._rehearsal.stage
        if self._streamed:
            gap = None if key in stage.rehearsed else "streamed"
            return Choice(heavy=(_HEAVIEST_AHEAD,), gap=gap)
        if key not in self._choices:
            scan = Scan(stage, self._loader, self._name)
            # A dataset may call a model of its own, which is no step.
            was_busy, self._session.busy = self._session.busy, True
            try:
                self._choices[key] = scan.choose(phase)
            except Exception:
                # The rows cannot be read one at a time, or not in this process.
                self._choices[key] = Choice(gap="partial_scan")
                rows = len(self._loader.dataset)
                stage.coverage.scans[self._name] = {
                    "phase": phase,
                    "rows_scanned": 0,
                    "rows_total": rows,
                    "worst_shape": None,
                }
            finally:
                self._session.busy = was_busy
            choice = self._choices[key]
            self._choices[key] = choice._replace(remainder=self._remainder(choice.typical))
        return self._choices[key]

    def _remainder(self, typical: Any) -> Any:
        """The first rows of an ordinary batch, as many as the last one has."""
        sampler, rows = self._loader.batch_sampler, typical or self._first
        is_plain = type(sampler).__name__ in ("BatchSampler", "DefaultBatchSampler")
        if not is_plain or sampler.drop_last or self.pass_.total is None or rows is None:
            return None
        return rows[: len(sampler.sampler) % sampler.batch_size] or None


def _bytes_in(batch: Any) -> int:
    return sum(
        getattr(tensor, "nbytes", 0)
        for tensor in tensors_in(batch)
        if not (hasattr(tensor, "is_shared") and tensor.is_shared())
    )


def _is_indexed(loader: Any) -> bool:
    return loader._dataset_kind == 0 and hasattr(loader.dataset, "__len__")


class _Loaders:
    def __init__(self, session: Session, module: Any) -> None:
        self._session = session
        self._module = module
        self._numbers: dict[int, int] = {}
        self._count = 0
        self._choices: dict[Hashable, Choice] = {}

    def watch(self) -> None:
        base = self._module._BaseDataLoaderIter
        after(self._module.DataLoader, "__init__", lambda args: self._on_loader(args[0]))
        for name in ("__init__", "_reset"):
            after(base, name, lambda args: self._on_pass(args[0], args[1]))
        next_index, next_batch = base._next_index, base.__next__

        @functools.wraps(next_index)
        def chosen_index(iterator: Any) -> Any:
            feed, natural = vars(iterator).get(_FEED), functools.partial(next_index, iterator)
            return feed.next_index(natural) if feed else natural()

        @functools.wraps(next_batch)
        def chosen_batch(iterator: Any) -> Any:
            feed, natural = vars(iterator).get(_FEED), functools.partial(next_batch, iterator)
            return feed.next_batch(iterator, natural) if feed else natural()

        base._next_index, base.__next__ = chosen_index, chosen_batch

    def _on_loader(self, loader: Any) -> None:
        if self._session.rehearsal is not None:
            self._session.rehearsal.unused.add(id(loader.dataset))

    def _on_pass(self, iterator: Any, loader: Any) -> None:
        rehearsal = self._session.rehearsal
        if rehearsal is None or self._module._utils.worker.get_worker_info():
            return
        rehearsal.unused.discard(id(loader.dataset))
        if self._session.busy or rehearsal.driver_feeds:
            return
        if loader.num_workers:
            loader.in_order = iterator._in_order = True
        feed = _Feed(self._session, loader, self._name(loader), self._choices)
        vars(iterator)[_FEED] = feed
        weakref.finalize(iterator, shielded, rehearsal.abandon, feed.pass_).atexit = False

    def _name(self, loader: Any) -> Hashable:
        """The same in every probe of a tuning, and different for each dataset and its use."""
        dataset = loader.dataset
        identity = getattr(dataset, "_fingerprint", None)
        if not isinstance(identity, str):
            if id(dataset) not in self._numbers:
                self._count += 1
                self._numbers[id(dataset)] = self._count
                if hasattr(dataset, "__weakref__"):
                    weakref.finalize(dataset, self._numbers.pop, id(dataset))
            identity = self._numbers[id(dataset)]
        lines = tuple(line for _, line in source.site())
        declared = self._session.rehearsal and self._session.rehearsal.declared
        return identity, type(dataset).__name__, lines, declared


def install(session: Session) -> None:
    when_imported("torch.utils.data.dataloader", lambda module: _Loaders(session, module).watch())
