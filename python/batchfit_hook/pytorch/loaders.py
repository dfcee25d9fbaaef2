"""A DataLoader's passes, from inside its iterator, and so under any wrapper."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from collections import deque
from collections.abc import Hashable
from typing import Any, Callable

from ..frames import users_line
from ..host import proportional_bytes
from ..imports import when_imported
from ..patching import Args, Instead, Kwargs, after, around, replace, shielded
from ..real_time import perf_counter
from ..rehearsal.clock import CLOCK
from ..rehearsal.director import Rehearsal
from ..rehearsal.passes import Feed, Pass
from ..rehearsal.rows import Rows, size_of
from ..rehearsal.sizes import covers
from ..session import Session
from ..shapes import tensors_in
from .scan import Scan, batch_sampler_of, choose, fetch, shuffled_pool

_DRAWS = "_batchfit_draws"
# A repeated batch shares its larger tensors with the last. The others may be kept or changed.
_MOST_COPIED_BYTES = 1 << 20
# While batches are repeated, this share of the time goes on real ones, in case they have changed.
_DUTY = 0.02
_TIMED_BATCHES = 3


class _Data(Feed):
    def __init__(self, name: Hashable) -> None:
        super().__init__(users_line())
        self.name = name
        self.scanned: Rows | None = None
        # Its batches' shapes do not follow from its rows'.
        self.is_erratic = False
        self.repeats = False
        self.most_rows = 0
        self.was_seen_out = False


class _Draws:
    """One pass. A batch is chosen by its indices, so the loader's own workers still make it."""

    def __init__(self, session: Session, rehearsal: Rehearsal, loader: Any, feed: _Data) -> None:
        self._session, self._rehearsal, self._loader, self._feed = session, rehearsal, loader, feed
        self._is_indexed = loader._dataset_kind == 0 and hasattr(loader.dataset, "__len__")
        self._size = getattr(batch_sampler_of(loader), "batch_size", None)
        # The indices of the batches that are being made, oldest first, and if each was put in.
        self._issued: deque[tuple[Any, bool]] = deque()
        self._kept: Any = None
        self._loaded: list[Any] = []
        self._renewals = 0
        self._shapes: Any = None
        self._varies = self._has_left_iterator = self._is_last = False
        self._next_real = 0.0
        try:
            total = len(loader)
        except (TypeError, NotImplementedError):
            total = None
        self.pass_ = Pass(feed, total)
        feed.is_streamed = not self._is_indexed
        self._pool = shuffled_pool(loader) if self._is_indexed and self._may_choose else None

    @property
    def _may_choose(self) -> bool:
        return self._session.settings.chooses_batches

    def _rows(self) -> Rows:
        feed, session, started = self._feed, self._session, perf_counter()
        if feed.scanned is None:
            # A dataset may call a model of its own, which is no step.
            was_busy, session.busy = session.busy, True
            try:
                scan = Scan(self._loader, session.report.show_activity)
                rows = feed.scanned = scan.rows(session.settings.memo, feed.name)
            finally:
                session.busy = was_busy
            feed.scan = {"rows_scanned": rows.scanned, "rows_total": len(rows.kinds)}
            feed.scan["knows_longest"] = rows.is_whole
            if rows.vary and self._pool is not None:
                feed.choice = choose(self._loader, rows, self._pool)
                feed.scan["worst_shape"] = rows.shape_of_batch(feed.choice.heavy[-1])
            self._rehearsal.off_the_clock(started)
        return feed.scanned

    # Indices.

    def next_index(self, natural: Callable[[], Any]) -> Any:
        index = natural()
        chosen = shielded(self._put_in, index) if self._pool is not None else None
        self._issued.append((index if chosen is None else chosen, chosen is not None))
        return self._issued[-1][0]

    def _put_in(self, index: Any) -> Any:
        feed, rehearsal, one = self._feed, self._rehearsal, self.pass_
        self._rows()
        room = one.total and one.total - one.handed - len(self._issued) - 1
        feed.plan(rehearsal.steps_to_time, rehearsal.is_accumulating, room and max(1, room))
        waiting = sum(is_put_in for _, is_put_in in self._issued)
        if waiting >= len(feed.queue) or len(index) != len(feed.queue[waiting]):
            return None
        rehearsal.altered.add("batches")
        return feed.queue[waiting]

    # Batches.

    def next_batch(self, iterator: Any, natural: Callable[[], Any]) -> Any:
        one, skimmer = self.pass_, self._rehearsal.skimmer
        skimmer.look(False)
        batch = self._next_batch(iterator, natural)
        skimmer.look(self._rehearsal.declared == "train" and one.handed != one.total)
        return batch

    def _next_batch(self, iterator: Any, natural: Callable[[], Any]) -> Any:
        one, started = self.pass_, perf_counter()
        if one.is_closed:
            raise StopIteration
        try:
            repeats = shielded(self._repeats, iterator)
            if shielded(self._skims, repeats):
                self._skip_to_last(iterator)
            if repeats:
                return self._repeated(iterator)
            started, skipped = perf_counter(), CLOCK.offset()
            batch = natural()
            index, is_put_in = self._issued.popleft() if self._issued else (None, False)
            self._hand_out(index, is_put_in)
        except StopIteration:
            shielded(self._close, iterator)
            raise
        seconds = perf_counter() - started
        self._feed.loading_seconds += seconds
        shielded(self._note, batch, index)
        if self._session.work is not None:
            shielded(self._time, index, seconds + CLOCK.offset() - skipped)
        return batch

    def _time(self, index: Any, seconds: float) -> None:
        """A wait for workers says nothing of their pace, so their batch is made once more here."""
        feed, workers, started = self._feed, self._loader.num_workers, perf_counter()
        is_enough = len(feed.batch_seconds) >= _TIMED_BATCHES or sum(feed.batch_seconds) > 1
        if is_enough or (workers and not self._is_indexed):
            return
        # A dataset may work only in a worker.
        with contextlib.suppress(Exception):
            if workers:
                skipped = CLOCK.offset()
                fetch(self._loader, index)
                seconds = perf_counter() - started + CLOCK.offset() - skipped
            feed.batch_seconds.append(seconds)
            feed.workers = workers
        self._rehearsal.off_the_clock(started)

    def _repeats(self, iterator: Any) -> bool:
        """Whether the rest of the pass can do without loading."""
        feed, rehearsal = self._feed, self._rehearsal
        rehearsal.draw(self.pass_)
        if not self.pass_.steps or rehearsal.is_hurried or self._has_left_iterator:
            return bool(self.pass_.steps)
        is_replaying = "calls" in rehearsal.altered and self._may_choose and self._is_indexed
        if not feed.repeats and is_replaying and feed.has_loaded_enough and not feed.is_erratic:
            if self._session.settings.device == "cpu":
                workers = [worker.pid for worker in getattr(iterator, "_workers", ())]
                live = rehearsal.coverage.gauge.live() or 0
                feed.note_memory(live + sum(map(proportional_bytes, workers)))
            is_known = feed.has_loaded_enough and self._rows().is_whole
            feed.repeats = is_known and (self._rows().vary or not self._varies)
        return feed.repeats

    def _skims(self, repeats: bool) -> bool:
        """Not where a heavier batch may yet come by itself."""
        feed = self._feed
        is_known = feed.repeats and not feed.is_erratic and not self._rehearsal.is_hurried
        can_skip = repeats and is_known and (self._pool is not None or not self._rows().vary)
        return self._rehearsal.skims(self.pass_, can_skip)

    def _skip_to_last(self, iterator: Any) -> None:
        """The last batch may be short, so the first pass that is skimmed keeps it."""
        one, feed = self.pass_, self._feed
        left = (one.total or 0) - one.handed
        skipped = left if feed.was_seen_out else max(0, left - 1)
        one.handed += skipped
        one.steps += skipped
        feed.steps_cut += skipped
        feed.was_cut = True
        if skipped == left:
            raise StopIteration
        for _ in range(skipped):
            if not self._issued:
                iterator._next_index()
            self._issued.popleft()
        feed.was_seen_out = True

    def _repeated(self, iterator: Any) -> Any:
        """The last ordinary batch again, unless this one is to be put in, heavier or shorter."""
        feed, one, rehearsal = self._feed, self.pass_, self._rehearsal
        if not self._is_indexed or not self._may_choose or not self._rows().is_whole:
            raise StopIteration
        rehearsal.altered.add("batches")
        self._has_left_iterator = True
        # One more step lets the script's loop learn of the hurry, and do what is due at its end.
        is_hurried, self._is_last = self._is_last, rehearsal.is_hurried
        while True:
            # What is cut from a hurried pass is still looked through once, for its heaviest batch.
            is_done = feed.was_seen_out or not self._rows().vary or self._pool is not None
            if is_hurried and not feed.queue and (is_done or one.total is None):
                raise StopIteration
            if not self._issued:
                iterator._next_index()
            index, is_put_in = self._issued.popleft()
            is_needed = is_put_in or self._is_heavier(index)
            if is_needed or not is_hurried:
                break
            feed.steps_cut += 1
            feed.was_cut = True
        self._hand_out(index, is_put_in)
        count, started = _count(index), perf_counter()
        is_needed |= feed.is_erratic
        if is_needed or not self._kept or self._kept[0] != count or started > self._next_real:
            batch = fetch(self._loader, index)
            self._next_real = started + (perf_counter() - started) / _DUTY
            shielded(self._note, batch, index)
            if is_needed:
                return batch
            self._kept = count, batch
        return _copied(self._kept[1])

    def _is_heavier(self, index: Any) -> bool:
        rows = self._rows()
        if self._pool is not None or not rows.vary:
            return False
        if self._renewals != self.pass_.renewals:
            self._renewals, self._loaded = self.pass_.renewals, []
        indices = index if self._loader._auto_collation else [index]
        sizes = (
            rows.weight_of_batch(indices),
            *(n for part in rows.size_of_batch(indices) for n in part),
        )
        if any(len(old) == len(sizes) and covers(old, sizes) for old in self._loaded):
            return False
        self._loaded = [old for old in self._loaded if not covers(sizes, old)] + [sizes]
        return True

    def _hand_out(self, index: Any, is_put_in: bool) -> None:
        feed, one, count = self._feed, self.pass_, _count(index)
        is_short = self._is_indexed and count < feed.most_rows and one.handed + 1 == one.total
        if is_short and self._session.settings.full_batches:
            feed.dropped_short_batch = True
            raise StopIteration
        one.handed += 1
        one.short_at = one.handed if is_short else one.short_at
        if is_put_in and feed.queue and feed.queue.pop(0) is feed.choice.heavy[-1]:
            one.worst_at.add(one.handed)
        if self._is_indexed and self._loader._auto_collation:
            feed.most_rows = max(count, feed.most_rows)
            # A sampler that fills batches to a number of tokens has no batch size to see.
            feed.rows = (
                feed.most_rows if self._size or count == self._session.settings.batch else feed.rows
            )

    def _note(self, batch: Any, index: Any) -> None:
        feed, shapes = self._feed, size_of(batch, texts=False)
        if not self._is_indexed and any(self._size in shape[:2] for shape in shapes):
            feed.rows = self._size
        # Rows of one size have given batches of two, as under a collate function that resizes.
        if self._is_indexed and _count(index) == feed.most_rows:
            self._varies = self._varies or (self._shapes is not None and shapes != self._shapes)
            self._shapes = shapes
            if self._varies and feed.scanned is not None and not feed.scanned.vary:
                feed.is_erratic, feed.repeats = True, False

    def _close(self, iterator: Any) -> None:
        one, feed = self.pass_, self._feed
        is_cut = self._rehearsal.is_hurried and bool(one.steps) and one.handed != one.total
        feed.was_seen_out |= is_cut
        self._kept = None
        if not getattr(iterator, "_persistent_workers", True) and iterator._num_workers:
            iterator._shutdown_workers()
        self._session.settle()
        self._rehearsal.close(one, is_cut)


def _count(index: Any) -> int:
    return len(index) if hasattr(index, "__len__") else 1


def _copied(batch: Any) -> Any:
    large = (one for one in tensors_in(batch) if getattr(one, "nbytes", 0) > _MOST_COPIED_BYTES)
    if isinstance(batch, (list, tuple)) and not hasattr(batch, "_fields"):
        return type(batch)(map(_copied, batch)) if len(batch) <= 8 else copy.copy(batch)
    if type(batch) is dict:
        return {key: _copied(value) for key, value in batch.items()}
    if hasattr(batch, "clone") and hasattr(batch, "nbytes"):
        return batch.clone() if batch.nbytes <= _MOST_COPIED_BYTES else batch.detach()
    return copy.deepcopy(batch, {id(one): one for one in large})


class _Loaders:
    def __init__(self, session: Session, module: Any) -> None:
        self._session = session
        self._module = module
        self._numbers: dict[Hashable, int] = {}
        self._count = 0

    def watch(self) -> None:
        module = self._module
        after(module, "DataLoader.__init__", lambda args: self._on_loader(args[0]))
        around(module, "DataLoader._get_iterator", self._without_workers)
        for name in ("__init__", "_reset"):
            after(module, f"_BaseDataLoaderIter.{name}", lambda args: self._on_pass(*args[:2]))
        replace(module, "_BaseDataLoaderIter._next_index", functools.partial(_through, "index"))
        replace(module, "_BaseDataLoaderIter.__next__", functools.partial(_through, "batch"))

    def _on_loader(self, loader: Any) -> None:
        rehearsal = self._session.rehearsal
        if rehearsal is not None and not self._session.busy:
            rehearsal.undrawn.setdefault(self._identity(loader.dataset), users_line())

    def _feed(self, rehearsal: Rehearsal, loader: Any) -> _Data:
        """Its name is the same in every probe of a tuning."""
        collate = loader.collate_fn
        collate = getattr(collate, "__qualname__", type(collate).__name__)
        name = self._identity(loader.dataset), type(loader.dataset).__name__, collate
        batcher, dataset = batch_sampler_of(loader), loader.dataset
        sampler = getattr(batcher, "sampler", None)
        # One dataset may be split by its samplers, or grow from one pass to the next.
        indices: Any = getattr(sampler, "indices", ()) if "Subset" in type(sampler).__name__ else ()
        rows = len(dataset) if loader._dataset_kind == 0 and hasattr(dataset, "__len__") else None
        part = len(indices), tuple(map(int, indices[:: len(indices) // 64 + 1]))
        order: Any = sampler.__class__, getattr(batcher, "batch_size", None), rows, part
        feed = rehearsal.feeds.setdefault((name, order, rehearsal.declared), _Data(name))
        assert isinstance(feed, _Data)
        return feed

    def _without_workers(self, args: Args, _kwargs: Kwargs) -> Instead | None:
        """Starting workers would take longer than the epoch, and they hold nothing on a card."""
        rehearsal, loader = self._session.rehearsal, args[0]
        if rehearsal is None or self._session.settings.device == "cpu" or not loader.num_workers:
            return None
        if loader.persistent_workers or not self._feed(rehearsal, loader).repeats:
            return None
        alone = copy.copy(loader)
        vars(alone).update(num_workers=0, timeout=0, prefetch_factor=None)
        return Instead(self._module._SingleProcessDataLoaderIter(alone))

    def _on_pass(self, iterator: Any, loader: Any) -> None:
        rehearsal = self._session.rehearsal
        if rehearsal is None or self._module._utils.worker.get_worker_info():
            return
        rehearsal.undrawn[self._identity(loader.dataset)] = False
        if self._session.busy or rehearsal.driver_feeds:
            return
        if loader.num_workers:
            loader.in_order = iterator._in_order = True
        feed = self._feed(rehearsal, loader)
        vars(iterator)[_DRAWS] = _Draws(self._session, rehearsal, loader, feed)

    def _identity(self, dataset: Any) -> Hashable:
        fingerprint = getattr(dataset, "_fingerprint", None)
        if isinstance(fingerprint, str):
            return fingerprint
        # A list cannot be watched, and a new one may get a freed one's identity.
        is_list = type(dataset) in (list, tuple)
        key = id(dataset), *(map(id, dataset[:: len(dataset) // 64 + 1]) if is_list else ())
        if key not in self._numbers:
            self._count += 1
            self._numbers[key] = self._count
            if hasattr(dataset, "__weakref__"):
                weakref.finalize(dataset, self._numbers.pop, key)
        return self._numbers[key]


def _through(what: str, original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def chosen(iterator: Any) -> Any:
        draws, natural = vars(iterator).get(_DRAWS), functools.partial(original, iterator)
        if draws is None:
            return natural()
        return draws.next_index(natural) if what == "index" else draws.next_batch(iterator, natural)

    return chosen


def install(session: Session) -> None:
    when_imported("torch.utils.data.dataloader", lambda module: _Loaders(session, module).watch())
