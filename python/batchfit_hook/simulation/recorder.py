"""Counts what goes to the card: PyTorch's ops, Triton's kernels, graphs, and what ranks send."""

from __future__ import annotations

import math
import threading
import weakref
from typing import Any

from ..imports import when_imported
from ..patching import Args, Kwargs, Leave, after, around, shielded
from ..real_time import process_time
from .kernels import Handler, Op, Proceed
from .standin import StandIn
from .tally import Launch, Layout, Tally

# A longer list of tensors, as in an optimizer's step, is counted as one.
_MOST_IN_LIST = 8
# A longer pause between two ops is an import, a compilation or the hook's own work.
_LONGEST_PAUSE_SECONDS = 2e-3


class _Thread(threading.local):
    depth = 0
    # Where the result of the last op that ended lies.
    address: int | None = None


class Recorder:
    """Whoever keeps the steps takes `tally` from time to time."""

    def __init__(self, torch: Any, stand_in: StandIn) -> None:
        self._torch, self._stand_in = torch, stand_in
        self._thread = _Thread()
        self._tally = Tally()
        self._idle_since = 0.0
        self._sent_bytes = self._launches = 0
        self._graphs: weakref.WeakKeyDictionary[Any, Tally] = weakref.WeakKeyDictionary()
        self._captured: Tally | None = None

    def take(self) -> Tally:
        """All since the last time."""
        taken, self._tally = self._tally, Tally()
        sent = self._stand_in.sent_bytes
        taken.sent_bytes, self._sent_bytes = taken.sent_bytes + sent - self._sent_bytes, sent
        return taken

    def watch(self) -> None:
        graph = self._torch.cuda.CUDAGraph
        after(graph, "capture_begin", self._capture)
        after(graph, "capture_end", lambda _args: setattr(self, "_captured", None))
        after(graph, "replay", lambda args: self._tally.add(self._graphs.get(args[0], Tally())))
        when_imported(
            "triton.runtime.jit", lambda jit: around(jit, "JITFunction.run", self._triton)
        )
        when_imported(
            "torch._inductor.runtime.triton_heuristics",
            lambda module: around(module, "CachingAutotuner.run", self._compiled),
        )

    def counting(self, handler: Handler) -> Handler:
        def counted(op: Op, proceed: Proceed, args: Any, kwargs: Kwargs) -> Any:
            self._enter()
            try:
                result = handler(op, proceed, args, kwargs)
                shielded(self._note, op, args, kwargs, result)
                return result
            finally:
                self._leave()

        return counted

    def _enter(self) -> None:
        thread = self._thread
        if not thread.depth:
            pause = process_time() - self._idle_since
            self._tally.host_seconds += pause if pause < _LONGEST_PAUSE_SECONDS else 0.0
            if self._stand_in.launches != self._launches:
                shielded(self._note_stray)
        thread.depth += 1
        thread.address = None

    def _leave(self) -> None:
        self._thread.depth -= 1
        self._launches, self._idle_since = self._stand_in.launches, process_time()

    def _count(self, launch: Launch) -> None:
        (self._captured or self._tally).launches[launch] += 1

    def _note(self, op: Op, args: Args, kwargs: Kwargs, result: Any) -> None:
        results = op.written(args, kwargs) or (result if isinstance(result, tuple) else [result])
        first: Any = results[0] if results else None
        address = first.data_ptr() if self._is_dense(first) else None
        wraps = address is not None and address == self._thread.address
        self._thread.address = address
        name = op.name if op.namespace == "aten" else f"{op.namespace}::{op.name}"
        causal = op.is_causal(args, kwargs)
        self._count(Launch(name, self._layouts(args), self._layouts(results), causal, wraps))

    def _is_dense(self, value: Any) -> bool:
        is_tensor = isinstance(value, self._torch.Tensor)
        return is_tensor and value.layout is self._torch.strided and not value.is_nested

    def _layouts(self, values: Any) -> tuple[Layout, ...]:
        found: list[Layout] = []
        for value in values:
            if self._is_dense(value):
                kind = value.dtype if value.is_cuda or not value.dim() else "host"
                found.append((value.shape, value.stride(), kind))
            elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], int):
                inner = self._layouts(value)
                if len(inner) > _MOST_IN_LIST:
                    inner = (((sum(math.prod(one[0]) for one in inner),), (1,), inner[0][2]),)
                found += inner
        return tuple(found)

    def _note_stray(self) -> None:
        """A kernel was launched outside any op that is watched."""
        library = self._stand_in.last_kernels_library()
        if not library.startswith("libtorch"):
            self._count(Launch(f"custom::{library or 'a kernel'}", (), ()))

    def _capture(self, args: Args) -> None:
        self._captured = self._graphs[args[0]] = Tally()

    def _kernel(self, name: str, tensors: tuple[Layout, ...]) -> Leave:
        self._enter()
        self._count(Launch(name, tensors, ()))
        return lambda _result, _returned: self._leave()

    def _triton(self, args: Args, kwargs: Kwargs) -> Leave | None:
        if kwargs.get("warmup"):
            return None
        name = getattr(args[0].fn, "__name__", "a kernel")
        return self._kernel(f"triton::{name}", self._layouts([*args[1:], *kwargs.values()]))

    def _compiled(self, args: Args, _kwargs: Kwargs) -> Leave:
        """Its last arguments count the elements that it visits, which may be few of a buffer's."""
        tuner, layouts = args[0], self._layouts(args[1:])
        counts = args[len(args) - len(tuner.size_hints or ()) :]
        most = math.prod(counts) if counts and all(type(one) is int for one in counts) else math.inf
        visited = tuple(((min(math.prod(shape), most),), (1,), kind) for shape, _, kind in layouts)
        return self._kernel(f"inductor::{tuner.inductor_meta.get('kernel_name')}", visited)
