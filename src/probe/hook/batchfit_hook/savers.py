"""Guards the saving calls that write from native code, out of an audit hook's sight."""

from __future__ import annotations

import os
from typing import Any

from .guard import Guard
from .imports import when_imported
from .patching import Args, Enter, Kwargs, argument, around

# Module, class or None, function, and the position and name of its path. Each module is the one
# that others copy the function from, so they copy the wrapper.
_WRITERS = [
    ("torch.serialization", None, "save", 1, "f"),
    ("torch.jit._serialization", None, "save", 1, "f"),
    ("torch.jit._script", "RecursiveScriptModule", "save", 1, "f"),
    ("safetensors", None, "serialize_file", 1, "filename"),
]
# Module, class, and the modes in which its constructor leaves an existing file alone.
_OPENERS = [
    ("h5py", "File", (None, "r", "x", "w-")),
    ("tensorflow.python.lib.io.file_io", "FileIO", ("r", "rb")),
]
# A Keras path may be a file, the prefix of a TensorFlow checkpoint or a SavedModel's folder.
_KERAS_SUFFIXES = ("", ".index", "/saved_model.pb")


def install(guard: Guard) -> None:
    def watch(module_name: str, owner: str | None, function: str, enter: Enter) -> None:
        def wrap(module: Any) -> None:
            around(getattr(module, owner) if owner else module, function, enter)

        when_imported(module_name, wrap)

    def writer(position: int, name: str) -> Enter:
        return lambda args, kwargs: guard.writes(argument(args, kwargs, position, name))

    def opener(harmless_modes: tuple[str | None, ...]) -> Enter:
        def enter(args: Args, kwargs: Kwargs) -> None:
            if argument(args, kwargs, 2, "mode") not in harmless_modes:
                guard.writes(argument(args, kwargs, 1, "name"))

        return enter

    def keras_saves(args: Args, kwargs: Kwargs) -> None:
        path = argument(args, kwargs, 1, "filepath")
        if isinstance(path, (str, os.PathLike)):
            for suffix in _KERAS_SUFFIXES:
                guard.writes(os.fsdecode(path) + suffix)

    for module_name, owner, function, position, name in _WRITERS:
        watch(module_name, owner, function, writer(position, name))
    for module_name, owner, harmless_modes in _OPENERS:
        watch(module_name, owner, "__init__", opener(harmless_modes))
    for module_name in ("keras", "tf_keras"):
        for function in ("save", "save_weights", "export"):
            watch(module_name, "Model", function, keras_saves)
