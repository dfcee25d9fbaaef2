"""Keeping the ranks of a distributed PyTorch job together: in what they replay, and as they end.

They meet in the job's store. A collective would pair up with whichever one a slower rank is in.
"""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from typing import Any

from ..imports import when_imported
from ..patching import after, around, shielded
from ..real_time import monotonic, sleep
from ..session import Session
from .replays import Replays

# How long a rank that has run its steps lets the others run theirs.
_STRAGGLER_SECONDS = 60.0
_LEAVING_SECONDS = 5.0
_POLL_SECONDS = 0.02
_RECALL_POLL_SECONDS = 0.2
# PyTorch keeps a record of its last 2,000 collectives, and either of these sets that number.
_RECORD_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}
# A vote adds one to a counter, and this much more if it is in favour.
_FOR = 1 << 32


class Ranks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._c10d: Any = None
        self.replays: Replays | None = None
        self._votes = 0
        self._votes_for = [0, 0]
        self._exchanges: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        # Exists once a rank has called off the others, who may be blocked waiting for it.
        self._recall = os.path.join(session.settings.folder, "ranks-recalled")
        self._leaving = threading.Lock()
        self._member_pid: int | None = None

    def watch(self, c10d: Any) -> None:
        self._c10d = c10d
        self._session.farewells.append(self.farewell)
        around(c10d, "init_process_group", lambda _args, _kwargs: self.before_joining())
        after(c10d, "init_process_group", lambda _args: self.on_joined())

    def before_joining(self) -> None:
        """On the host, a record that is still filling would be projected as a leak."""
        on_host = self._session.rehearsal is not None and self._session.settings.device == "cpu"
        if on_host and not any(name in os.environ for name in _RECORD_SIZES):
            os.environ.update(dict.fromkeys(_RECORD_SIZES, "0"))

    def on_joined(self) -> None:
        if self._member_pid != os.getpid():
            self._member_pid = os.getpid()
            self._session.report.collectors.append(self._name_rank)
            if self._c10d.get_world_size() > 1 and not self._session.settings.simulated:
                if self._session.rehearsal is not None and self.replays is not None:
                    self._session.rehearsal.any_rank, self.replays.agree = self._vote, self._agree
                threading.Thread(target=self._await_recall, name="batchfit", daemon=True).start()

    def farewell(self, mid_step: bool) -> None:
        is_alone = self._session.settings.simulated
        if is_alone or self._member_pid != os.getpid() or not self._c10d.is_initialized():
            return
        # Never released: a second thread that gets here waits for the first to end the process.
        self._leaving.acquire()
        store = self._c10d._get_default_store()
        store.add("batchfit/arrived", 1)
        if mid_step or not self._all_counted(store, "batchfit/arrived", _STRAGGLER_SECONDS):
            with open(self._recall, "w"):
                pass
            self._all_counted(store, "batchfit/arrived", _LEAVING_SECONDS)
        store.add("batchfit/left", 1)
        # Without torchrun, rank 0 serves the store.
        if self._c10d.get_rank() == 0:
            self._all_counted(store, "batchfit/left", _LEAVING_SECONDS)

    def _agree(self, model: Any, wants_real: bool) -> bool:
        """A call that exchanges anything runs on all ranks if any one needs it to."""
        exchanges = self._c10d.is_initialized() and self._may_exchange(model)
        return self._vote(wants_real) if exchanges else wants_real

    def _vote(self, is_for: bool) -> bool:
        """Waits for all ranks, and says whether any is for it."""
        store, turn = self._c10d._get_default_store(), self._votes % 2
        # A quick rank can be one vote ahead, so two counters take turns.
        key, due = f"batchfit/vote{turn}", (self._votes // 2 + 1) * self._c10d.get_world_size()
        self._votes += 1
        count = store.add(key, 1 + is_for * _FOR)
        while count % _FOR < due:
            os.sched_yield()
            count = store.add(key, 0)
        before, self._votes_for[turn] = self._votes_for[turn], count // _FOR
        return bool(count // _FOR > before)

    def _may_exchange(self, model: Any) -> bool:
        if model not in self._exchanges:
            names = {kind.__name__ for layer in model.modules() for kind in type(layer).__mro__}
            is_split = any(hasattr(weight, "_local_tensor") for weight in model.parameters())
            self._exchanges[model] = is_split or bool(names & _SHARDED)
            self._exchanges[model] |= "SyncBatchNorm" in names and model.training
        if self._exchanges[model]:
            return True
        # One rank may evaluate alone through DDP.
        learns = self._c10d.torch.is_grad_enabled()
        copies = (layer for layer in model.modules() if hasattr(layer, "will_sync_module_buffers"))
        return any(learns or ddp.will_sync_module_buffers() for ddp in itertools.islice(copies, 1))

    def _name_rank(self) -> None:
        if self._member_pid == os.getpid() and self._c10d.is_initialized():
            self._session.report.fields["rank"] = self._c10d.get_rank()

    def _all_counted(self, store: Any, key: str, seconds: float) -> bool:
        deadline = monotonic() + seconds
        while store.add(key, 0) < self._c10d.get_world_size():
            if monotonic() > deadline:
                return False
            sleep(_POLL_SECONDS)
        return True

    def _await_recall(self) -> None:
        while not os.path.exists(self._recall):
            sleep(_RECALL_POLL_SECONDS)
        if not self._leaving.locked():
            shielded(self._session.stop)


def install(session: Session) -> Ranks:
    ranks = Ranks(session)
    when_imported("torch.distributed.distributed_c10d", ranks.watch)
    return ranks
