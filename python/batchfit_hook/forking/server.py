"""The server's life: import, then fork a probe for each of batchfit's orders."""

from __future__ import annotations

import atexit
import gc
import json
import os
import site
import sys
from typing import Callable

from .. import add_probes_own, start
from ..real_time import time
from ..settings import Settings
from . import descendants, hazards, learning
from .channel import Channel, Order
from .command import Command
from .leading import Leading
from .leaving import Shortcut, flush, leave
from .library import Library
from .origins import Origin, Origins, find
from .pages import FilePages
from .refusal import Refusal
from .variables import changes_that_matter

# The hook's settings that a forked child can take up. The others were used to install the hook.
_OF_ONE_PROBE = (
    "batch",
    "cap_bytes",
    "full_batches",
    "inquiry",
    "lists_blocks",
    "mode",
    "others_bytes",
    "pool_bytes",
    "rehearse",
    "steps",
    "stop_at_bytes",
    "trusts_masks",
    "replays",
    "chooses_batches",
    "patience_seconds",
)
_USELESS = "the script imports no installed package that could be loaded ahead of it"


def serve(path: str, customize: Callable[[], None]) -> None:
    """Returns only in a probe. `customize` is what else Python does before it runs the script."""
    try:
        channel = Channel(path)
    except OSError as error:
        print(f"batchfit: cannot reach {path}: {error}", file=sys.stderr)
        leave(1)
    try:
        server = _Server(channel, customize)
        channel.tell("Ready", {"pid": os.getpid()})
        order = server.fork_probes()
    except Refusal as refusal:
        channel.tell("NotStarted", str(refusal))
        leave(0)
    except Exception as error:
        channel.tell("NotStarted", f"a fault in the hook: {error!r}")
        leave(1)
    try:
        server.become_probe(order)
    except Exception as error:
        # With the server's batch or without its pages, the script would give false figures.
        print(f"batchfit: a forked probe did not start: {error!r}", file=sys.stderr)
        leave(1)


def _lasting_settings(text: str) -> dict[str, object]:
    raw = json.loads(text)
    return {key: value for key, value in raw.items() if key not in _OF_ONE_PROBE}


class _Server:
    def __init__(self, channel: Channel, customize: Callable[[], None]) -> None:
        self._channel = channel
        self._environment = dict(os.environ)
        self._command = Command()
        self._origins = Origins(self._command.folder, time())
        self._library = Library(self._command, self._origins)
        self._shortcut = Shortcut()
        settings = Settings.parse(os.environ["BATCHFIT_HOOK"])
        # A rehearsal's wrappers do nothing in a probe that is none, and a trace can begin late.
        self._session = start(settings._replace(rehearse=True, tracing=False, inquiry=None))
        # It lasts for the run, so a later server starts with what an earlier one learned.
        self._record = os.path.join(settings.memo, "learned-imports")
        self._learned_count = 0
        self._is_learning = True
        customize()
        if site.ENABLE_USER_SITE:
            site.execusercustomize()
        descendants.adopt_orphans()
        self._import_leading()
        self._import_learned()
        self._take_stock()

    def _import_leading(self) -> None:
        leading = Leading(self._origins)
        with self._library.scripts_path():
            self._library.check_nothing_is_hidden()
            module = find(self._command.module) if self._command.module else []
            files = self._command.files()
            if not module or self._origins.of(module[0]) is Origin.LOCAL:
                for index, (path, package) in enumerate(files, 1):
                    leading.read(path, package, is_main=index == len(files))
            elif self._session.settings.simulated:
                leading.read_program(*files[-1])
            else:
                raise Refusal("the command runs an installed program, such as a launcher")
        if not leading.uses_packages:
            raise Refusal(_USELESS)
        if leading.sets_environment_first:
            raise Refusal("the script sets the environment before its imports")
        self._library.load(leading.imports)

    def _import_learned(self) -> bool:
        """Whether there was anything new."""
        new = learning.recorded(self._record)[self._learned_count :]
        if new:
            self._learned_count += len(new)
            self._library.load_learned(new)
        return bool(new)

    def _take_stock(self) -> None:
        hazards.check()
        self._pages = FilePages()
        flush()

    def fork_probes(self) -> Order:
        """Returns in a child, with its order."""
        while True:
            order = self._channel.next_order()
            if order is None:
                leave(0)
            self._check(order)
            if self._import_learned():
                # batchfit keeps the files that these imports wrote, and gives the order again.
                self._take_stock()
                self._channel.tell("Ready", {"pid": os.getpid()})
                continue
            if not self._is_learning and not self._library.has_packages:
                raise Refusal(_USELESS)
            first = os.fork()
            if first == 0:
                return order
            ended = descendants.watch(first, self._channel.calls_off)
            if self._learns_from(order):
                # One that was cut short may not have reached all its imports.
                self._is_learning = ended["status"] != 0
            self._channel.tell("Ended", ended)

    def _learns_from(self, order: Order) -> bool:
        """A trace imports modules for its own work."""
        return self._is_learning and not Settings.parse(order.environment["BATCHFIT_HOOK"]).tracing

    def _check(self, order: Order) -> None:
        self._command.check(order.words)
        ours, theirs = self._environment, {**self._environment, **order.environment}
        changed = changes_that_matter(ours, theirs)
        before, after = (_lasting_settings(one["BATCHFIT_HOOK"]) for one in (ours, theirs))
        changed += [key for key in {**before, **after} if before.get(key) != after.get(key)]
        if changed:
            raise Refusal(f"{changed[0]} has changed since the imports were made")

    def become_probe(self, order: Order) -> None:
        self._channel.close()
        descendants.become_first()
        self._pages.populate()
        # A collection that visited the libraries' objects would copy every page that they are on.
        gc.freeze()
        # The script's own globals are among them, and their finalizers must still run.
        atexit.register(gc.unfreeze)
        self._command.become(order.words)
        # The others are as the libraries have left them.
        for name, value in order.environment.items():
            if value != self._environment.get(name):
                os.environ[name] = value
        session = self._session
        session.adopt(Settings.parse(order.environment["BATCHFIT_HOOK"]))
        add_probes_own(session)
        _reseed()
        # A probe that runs to its end may write real files, which the teardown has to close.
        if session.settings.steps is not None:
            self._shortcut.take(self._command.module is not None, session.handlers)
        if self._learns_from(order):
            learning.Recorder(self._record, self._origins, session).watch()


def _reseed() -> None:
    """These take their seeds from entropy as they load. `random` reseeds itself in a fork."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    if generator is not None:
        generator.seed()
