"""The traced PyTorch run: sees every op, and stops before the one that would not fit."""

from __future__ import annotations

import atexit
import os
from typing import Any, NamedTuple, NoReturn

from ..failures import out_of_memory_text
from ..host import host_memory
from ..imports import when_imported
from ..patching import shielded
from ..session import Session
from ..shapes import tensors_in
from .census import Census, Entry, Place
from .labels import Labels
from .tensors import describe, foretell, output_device, shape_of, storage_of

# An op's own scratch can be a few times its output. When that much would reach the limit, the
# trace is written first, in case the op gets the process killed.
_SCRATCH_FACTOR = 4
_LARGE_BYTES = 1 << 20


class _Memory(NamedTuple):
    resident_bytes: int
    # What a new tensor comes on top of. On a card, cached blocks can serve it.
    committed_bytes: int
    high_water_bytes: int


class _Op(NamedTuple):
    name: str
    device: Any
    place: Place
    kind: str
    before: _Memory
    foretold: list[Entry]


class _Tracer:
    def __init__(self, session: Session, torch: Any) -> None:
        self._session = session
        self._torch = torch
        self._pid = os.getpid()
        self._limit_bytes = session.settings.stop_at_bytes or float("inf")
        self._baseline_bytes = host_memory().resident_bytes
        self._census = Census()
        self.labels = Labels(torch, self._census, self._entry_of)
        self._open_step: object = None

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        op = shielded(self._before, function, args, kwargs)
        if op is None:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if op.foretold and out_of_memory_text(error):
                self._refuse(op, op.foretold)
            raise
        shielded(self._after, op, result)
        return result

    def collect(self) -> None:
        if os.getpid() == self._pid and self._census.peak_bytes:
            shielded(self.labels.refresh)
            self._session.uses("pytorch")
            fields = self._session.report.fields
            fields["trace"] = self._census.trace()
            if self._session.settings.device == "cpu":
                fields["host_tensor_peak_bytes"] = self._census.timeline.highest_bytes()

    def _before(self, function: Any, args: Any, kwargs: Any) -> _Op | None:
        if os.getpid() != self._pid:
            return None
        device = output_device(self._torch, args, kwargs)
        if device.type != self._session.settings.device:
            return None
        step = self._session.iterations.open_step
        if step is not None and step is not self._open_step:
            self._open_step = step
            self.labels.refresh()
            self._census.step_begins()
        name = function.overloadpacket.__name__
        # `set_` points a tensor at a storage that was filled elsewhere, as when loading a file.
        inputs = [] if name == "set_" else map(self._entry_of, tensors_in((args, kwargs)))
        updating = bool(self._session.iterations.updates_running)
        place, kind = self.labels.of_new_tensor([entry for entry in inputs if entry], updating)
        outputs = foretell(self._torch, function, args, kwargs)
        foretold = [describe(tensor, name, place, kind) for tensor in outputs]
        op = _Op(name, device, place, kind, self._memory(device), foretold)
        size = _total_bytes(foretold)
        if size and op.before.committed_bytes + size > self._limit_bytes:
            self._refuse(op, foretold)
        if self._mark_if_peak(op, foretold):
            risky = op.before.committed_bytes + _SCRATCH_FACTOR * size > self._limit_bytes
            if risky and size >= _LARGE_BYTES:
                self._session.report.write()
            else:
                self._session.report.write_if_due()
        return op

    def _after(self, op: _Op, result: Any) -> None:
        census = self._census
        created: dict[int, tuple[Any, Entry]] = {}
        for tensor in tensors_in(result):
            storage = self._counted_storage(tensor)
            if storage is None:
                continue
            known = census.find(storage)
            if known is None:
                created[id(storage)] = storage, describe(tensor, op.name, op.place, op.kind)
            elif known.bytes != storage.nbytes():
                census.resize(known, storage.nbytes(), shape_of(tensor))
        entries = [entry for _, entry in created.values()]
        if not entries:
            return
        if self._memory(op.device).high_water_bytes > max(
            self._limit_bytes, op.before.high_water_bytes
        ):
            self._refuse(op, entries)
        self._mark_if_peak(op, entries)
        for storage, entry in created.values():
            census.add(storage, entry)
        rehearsal = self._session.rehearsal
        census.add_point(op.place.layer, rehearsal.coverage.current.name if rehearsal else None)

    def _mark_if_peak(self, op: _Op, entries: list[Entry]) -> bool:
        size = _total_bytes(entries)
        if not size or not self._census.is_new_peak(size):
            return False
        self._census.mark(_largest(entries), size, op.before.resident_bytes, refused=False)
        return True

    def _refuse(self, op: _Op, entries: list[Entry]) -> NoReturn:
        shielded(self.labels.find_models)
        size = _total_bytes(entries)
        # A trifle that tips the balance says less than the peak that is already marked.
        if size >= _LARGE_BYTES or self._census.is_new_peak(size):
            self._census.mark(_largest(entries), size, op.before.resident_bytes, refused=True)
        self._session.stop(mid_step=True)

    def _counted_storage(self, tensor: Any) -> Any:
        storage = storage_of(self._torch, tensor)
        counted = storage is not None and storage.device.type == self._session.settings.device
        return storage if counted else None

    def _entry_of(self, tensor: Any) -> Entry | None:
        """Also takes in a tensor that no op was seen to make, such as one from NumPy."""
        storage = self._counted_storage(tensor)
        if storage is None:
            return None
        entry = self._census.find(storage)
        if entry is None:
            entry = describe(tensor, None, Place(), "input")
            self._census.add(storage, entry, predates_mark=tensor.requires_grad)
        if isinstance(tensor, self._torch.nn.Parameter):
            self._census.relabel(entry, "weight")
        return entry

    def _memory(self, device: Any) -> _Memory:
        if device.type == "cuda":
            cuda = self._torch.cuda
            reserved = cuda.memory_reserved(device)
            return _Memory(reserved, cuda.memory_allocated(device), reserved)
        host = host_memory()
        # A tensor that is allocated but not yet written is not yet resident.
        committed = max(host.resident_bytes, self._baseline_bytes + self._census.live_bytes)
        return _Memory(host.resident_bytes, committed, host.high_water_bytes)


def _total_bytes(entries: list[Entry]) -> int:
    return sum(entry.bytes for entry in entries)


def _largest(entries: list[Entry]) -> Entry:
    return max(entries, key=lambda entry: entry.bytes)


def _stop_compiling(torch: Any, dynamo: Any) -> None:
    if hasattr(torch.compiler, "set_stance"):
        torch.compiler.set_stance("force_eager")
    else:
        dynamo.config.disable = True


def install(session: Session) -> None:
    def watch(torch: Any) -> None:
        tracer = _Tracer(session, torch)

        class Mode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
            supports_higher_order_operators = True

            @classmethod
            def _should_skip_dynamo(cls) -> bool:
                # Skipping it means importing it, which adds to the memory being traced.
                return False

            def __torch_dispatch__(
                self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return tracer.run(function, args, kwargs or {})

        # Compiled code allocates out of the mode's sight, and the compiler would trace the tracer.
        when_imported("torch._dynamo", lambda dynamo: _stop_compiling(torch, dynamo))
        tracer.labels.watch()
        session.report.collectors.append(tracer.collect)
        mode = Mode()
        mode.__enter__()
        atexit.register(shielded, mode.__exit__, None, None, None)

    when_imported("torch", watch)
