"""Starts batchfit's hook, then runs the `sitecustomize` that this file hides.

Every Python that the command starts reads this file, so it keeps to syntax that all of them parse.
"""

import os
import sys

if sys.version_info >= (3, 8):  # noqa: UP036
    try:
        import batchfit_hook

        batchfit_hook.install()
    except Exception as error:
        sys.stderr.write("batchfit: the Python hook did not start: " + repr(error) + "\n")

if sys.version_info >= (3, 5):  # noqa: UP036
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    _here = os.path.dirname(os.path.abspath(__file__))
    _folders = [os.path.abspath(entry) for entry in sys.path]
    _later = _folders[_folders.index(_here) :] if _here in _folders else _folders
    _spec = PathFinder.find_spec("sitecustomize", [entry for entry in _later if entry != _here])
    if _spec is not None and _spec.loader is not None:
        sys.modules["sitecustomize"] = module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules["sitecustomize"])
