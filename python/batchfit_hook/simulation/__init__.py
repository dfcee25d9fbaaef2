"""PyTorch on a simulated card. The stand-in driver counts the memory, and this does the rest."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from ..imports import when_imported
from ..patching import shielded
from ..session import Session
from ..settings import world_size
from . import ranks
from .guesses import Guesses
from .hollow import Hollow
from .recorder import Recorder
from .standin import StandIn
from .values import Values
from .work import Work

_TESTED = ("2.9", "2.10", "2.11", "2.16")
_NEEDS_PYTORCH = "--target simulates a card for PyTorch's CUDA build"
_OTHER_FRAMEWORKS = {"tensorflow": "TensorFlow", "jax": "JAX", "onnxruntime": "ONNX Runtime"}


class _Simulation:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._torch: Any = None
        self._guesses: Guesses | None = None
        self._values: Values | None = None

    def refuse(self, why: str) -> NoReturn:
        self._session.report.fields["unusable"] = why
        self._session.stop()

    def on_torch(self, torch: Any) -> None:
        if not torch.version.cuda:
            self.refuse(
                f"{_NEEDS_PYTORCH}, and this is {torch.__version__}, which has no CUDA. Install "
                "the ordinary one with `pip install --force-reinstall torch`; it needs no card"
            )
        try:
            stand_in = StandIn()
        except AttributeError:
            self.refuse(
                "the simulated card's driver was not loaded. The command must keep LD_PRELOAD, "
                "and TMPDIR must not be mounted noexec"
            )
        # Asking sooner would keep this process from forking probes.
        torch.cuda._lazy_call(lambda: shielded(self._check_kernels, stand_in.architecture))
        self._torch, self._guesses = torch, Guesses(torch, self._session)
        if hasattr(torch.library, "get_kernel"):
            hollow, recorder = Hollow(torch, stand_in), Recorder(torch, stand_in)
            values = self._values = Values(torch, stand_in, self._guesses, hollow, recorder)
            values.watch("aten")
            values.watch_collectives()
            when_imported("torchvision", lambda _module: values.watch("torchvision"))
            when_imported("bitsandbytes", lambda _module: values.count("bitsandbytes"))
            hollow.watch()
            if not self._session.settings.watching:
                Work(self._session, torch, recorder).watch()
        else:
            self._guesses.shapes.append("any line (PyTorch before 2.9 lets no value be followed)")

    def _check_kernels(self, card: int) -> None:
        torch = self._torch
        built_for = [int(arch) for arch in re.findall(r"\d+", torch._C._cuda_getArchFlags() or "")]
        if built_for and not any(card // 10 * 10 <= arch <= card for arch in built_for):
            self.refuse(
                f"PyTorch {torch.__version__} has no kernels for this card, so the job would not "
                "run on a real one. Use a build that has: CUDA 12 for a V100, and 12.8 or later "
                "for an RTX 5090"
            )

    def collect(self) -> None:
        fields, torch = self._session.report.fields, self._torch
        is_torch = torch is not None and torch.cuda.is_initialized()
        # PyTorch may prepare on the host before it turns to the card.
        is_other = fields.get("framework") != "pytorch" and not is_torch
        if fields.get("steps") and is_other and "unusable" not in fields:
            self.refuse(_elsewhere(fields.get("framework")))
        if torch is None or self._guesses is None or not is_torch:
            return
        if self._session.work is not None:
            fields["work"] = self._session.work.fields()
        is_tested = ".".join(torch.__version__.split(".")[:2]) in _TESTED
        fields["simulation"] = {
            "guessed_shapes": self._guesses.shapes,
            "guessed_values": self._guesses.values,
            "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
            "untested_torch": None if is_tested else str(torch.__version__),
            "world_size": world_size(),
            "is_sharded": self._values is not None and self._values.gathers_weights,
        }


def _elsewhere(framework: str | None) -> str:
    name = _OTHER_FRAMEWORKS.get(framework or "", "Keras, on another back end")
    return f"{_NEEDS_PYTORCH}, and this script runs {name}. Tune it on a device, without --target"


def install(session: Session) -> None:
    simulation = _Simulation(session)
    session.report.collectors.append(simulation.collect)
    when_imported("torch", simulation.on_torch)
    ranks.install()
