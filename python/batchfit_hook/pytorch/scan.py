"""Finding the heaviest batch that a DataLoader could make."""

from __future__ import annotations

import itertools
import random
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, Callable

from ..real_time import monotonic
from ..rehearsal.passes import Choice
from ..rehearsal.rows import SCAN_SECONDS, Rows, Size, size_of, spread, texts_in, weight
from .lengths import longest_rows

# These stack their rows, so a job whose rows differed in shape would not run at all.
_STACKING = ("default_collate", "default_data_collator", "DefaultDataCollator")
# Samplers that may put any rows together.
_SHUFFLING = ("RandomSampler", "SeedableRandomSampler", "WeightedRandomSampler")
_PLAIN_BATCHING = ("BatchSampler", "DefaultBatchSampler", "NoDuplicatesBatchSampler")
_SPOT_ROWS = 32
_SIMULATED_BATCHES = 64
# Of the batches under shuffling, the one that the worst is taken to follow.
_HEAVY_QUANTILE = 0.9
# A batch within this of another's weight tells nothing more.
_NOTABLY = 1.1
# A row with a tensor this long was tokenized already, so its texts are only names.
_FEATURE_ELEMENTS = 8
# A scan that would take longer than this ends as soon as it knows the longest rows.
_QUICK_SECONDS = 2.0
_SAMPLED_ROWS = 256
_CANDIDATES = 512


def fetch(loader: Any, index: Any) -> Any:
    """The batch of these indices, made in this process."""
    from torch.utils.data._utils.fetch import _MapDatasetFetcher

    fetcher = _MapDatasetFetcher(loader.dataset, loader._auto_collation, loader.collate_fn, False)
    return fetcher.fetch(index)


def batch_sampler_of(loader: Any) -> Any:
    sampler: Any = getattr(loader, "batch_sampler", None)
    # accelerate deals the batches of another sampler out to the ranks.
    while type(sampler).__name__ == "BatchSamplerShard":
        sampler = sampler.batch_sampler
    return sampler


def shuffled_pool(loader: Any) -> Sequence[int] | None:
    """The rows that may meet in a batch, if any of them may."""
    batcher = batch_sampler_of(loader)
    if type(batcher).__name__ not in _PLAIN_BATCHING:
        return None
    sampler: Any = getattr(batcher, "sampler", None)
    names = [kind.__name__ for kind in type(sampler).__mro__]
    if "SubsetRandomSampler" in names:
        return [int(row) for row in sampler.indices]
    shuffles = "DistributedSampler" in names and getattr(sampler, "shuffle", False)
    is_free = shuffles or names[0] in _SHUFFLING or sampler is None
    return range(len(loader.dataset)) if is_free else None


class Scan:
    def __init__(self, loader: Any, tick: Callable[[], None]) -> None:
        self._loader = loader
        self._tick = tick
        self._texts = True
        # How many copies of a row its collate function takes, as when it blends rows in pairs.
        self._copies = 1
        self._by_raw_size: dict[Size, Size] | None = {}
        self._measured = 0

    def rows(self, memo: str, name: Hashable) -> Rows:
        total = len(self._loader.dataset)
        return Rows.remembered(memo, (name, total), lambda: self._scan(total))

    def _scan(self, total: int) -> Rows:
        rows = Rows(total)
        try:
            self._fill(rows, total)
        except Exception as error:
            if isinstance(error, MemoryError):
                raise
            # The rows cannot be read one at a time, or not in this process.
            rows.is_whole = False
        return rows

    def _fill(self, rows: Rows, total: int) -> None:
        self._texts = weight(size_of(self._first_batch(), texts=False)) < _FEATURE_ELEMENTS
        self._texts = self._texts or self._has_only_texts_that_vary(total)
        started, order = monotonic(), spread(total)

        def read(some: Any, until: float) -> list[int]:
            done = []
            for row in some:
                rows.add(row, self._measure)
                done.append(row)
                self._tick()
                if monotonic() > started + until:
                    break
            return done

        spots = read(itertools.islice(order, _SPOT_ROWS), SCAN_SECONDS)
        if any(self._measure(row) != rows.sizes[rows.kinds[row]] for row in spots[:8]):
            return
        if self._stacks() and not self._texts and not rows.vary:
            rows.is_whole, rows.scanned = True, total
            return
        rows.sample = spots + read(itertools.islice(order, _SAMPLED_ROWS), SCAN_SECONDS / 3)
        if (monotonic() - started) * total / len(rows.sample) > _QUICK_SECONDS:
            longest = read(longest_rows(self._loader.dataset, _CANDIDATES), SCAN_SECONDS * 2 / 3)
            rows.is_whole = _are_the_longest(rows, longest)
        if not rows.is_whole:
            rows.sample += read(order, SCAN_SECONDS)[: 4 * _SAMPLED_ROWS]
            rows.is_whole = rows.scanned == total or _has_a_ceiling(rows)
        if rows.vary and self._loader._auto_collation:
            pair = [rows.heaviest(range(total), 1)[0], min(spots, key=rows.weight_of_row)]
            joined = size_of(fetch(self._loader, pair * self._copies), self._texts)
            rows.joined = weight(joined) < rows.weight_of_batch(pair)

    def _has_only_texts_that_vary(self, total: int) -> bool:
        """Such as captions beside images, which the script tokenizes itself."""
        rows = [self._loader.dataset[row] for row in itertools.islice(spread(total), 8)]
        texts = {tuple(len(text) for text in texts_in(row) if " " in text) for row in rows}
        return len(texts) > 1 and len({size_of(row, texts=False) for row in rows}) == 1

    def _first_batch(self) -> Any:
        whole = getattr(batch_sampler_of(self._loader), "batch_size", None) or 2
        for self._copies in (1, 2):
            try:
                return self._collate(self._loader.dataset[0])
            except Exception:
                continue
        self._copies = whole
        return self._collate(self._loader.dataset[0])

    def _stacks(self) -> bool:
        collate = self._loader.collate_fn
        collate = getattr(collate, "data_collator", collate)
        name = getattr(collate, "__name__", type(collate).__name__)
        return (
            name in _STACKING
            and (getattr(batch_sampler_of(self._loader), "batch_size", 0) or 0) > 1
        )

    def _collate(self, row: Any) -> Any:
        return self._loader.collate_fn(
            [row] * self._copies if self._loader._auto_collation else row
        )

    def _measure(self, index: int) -> Size:
        """Collating is slow, so rows of one size share the result once that is seen to hold."""
        row = self._loader.dataset[index]
        raw = size_of(row)
        known = self._by_raw_size
        self._measured += 1
        if known is not None and raw in known and self._measured > 2 * _SPOT_ROWS:
            return known[raw]
        by_size_alone = bool(raw) and raw == size_of(row, texts=False)
        size = size_of(self._collate(row), self._texts)
        if known is not None and (not by_size_alone or known.setdefault(raw, size) != size):
            self._by_raw_size = None
        return size


def _are_the_longest(rows: Rows, longest: list[int]) -> bool:
    """Whether the rows that were longest before they were made are also the heaviest after."""
    if not longest:
        return False
    ordinary, long = ([rows.weight_of_row(row) for row in some] for some in (rows.sample, longest))
    is_cut_to_size = not rows.vary
    tells = statistics.mean(long[: max(1, len(long) // 8)]) > _NOTABLY * statistics.mean(ordinary)
    return is_cut_to_size or (tells and max(long) >= max(ordinary))


def _has_a_ceiling(rows: Rows) -> bool:
    """Whether rows are cut to a length, or are all images of one size."""
    if not rows.vary:
        return any(len(shape) >= 4 for shape in rows.sizes[-1])
    counts = Counter(rows.weight_of_row(row) for row in rows.sample)
    top, *others = sorted(counts, reverse=True)
    return len(others) >= 16 and counts[top] >= 4 * max(counts[size] for size in others[:8])


def choose(loader: Any, rows: Rows, pool: Sequence[int]) -> Choice:
    """A step's outputs are often still held during the next, so the worst follows a heavy batch."""
    sampler, chance = loader.batch_sampler, random.Random(0)
    count = min(len(pool), sampler.batch_size)
    if getattr(sampler, "split_batches", False):
        count //= sampler.num_processes
    is_all_known = rows.scanned == len(rows.kinds)
    known = pool if is_all_known else [row for row in rows.sample if row in pool] or pool
    batches = [chance.choices(known, k=count) for _ in range(_SIMULATED_BATCHES)]
    batches.sort(key=rows.weight_of_batch)
    weights = list(map(rows.weight_of_batch, batches))
    mean = statistics.mean(weights)
    typical = min(
        batches[len(batches) // 2 :], key=lambda one: abs(rows.weight_of_batch(one) - mean)
    )
    before = batches[int(_HEAVY_QUANTILE * len(batches))]
    heavy = [before] * (rows.weight_of_batch(before) > _NOTABLY * rows.weight_of_batch(typical))
    return Choice(typical, (*heavy, rows.heaviest(pool, count)))
