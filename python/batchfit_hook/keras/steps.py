"""Watches Keras: the batches of its own loops, eager model calls, and `tf.function`s of models."""

from __future__ import annotations

import functools
import math
import sys
import weakref
from typing import Any, Callable

from ..imports import when_imported
from ..patching import Args, Instead, Kwargs, Leave, after, argument, around, shielded, wrapped
from ..real_time import perf_counter
from ..session import Session
from ..shapes import Shapes, shapes_in, tensors_in
from .replays import replay_or_run

# Each of Keras' loops, and where `batch_size` comes among its arguments.
_LOOPS = {"fit": 3, "evaluate": 3, "predict": 2}
_DEFAULT_BATCH = 32
_SYMBOLIC_NAMES = ("KerasTensor", "SymbolicTensor", "Tracer")


class _Traced:
    """What one `tf.function` was seen to do while it was traced."""

    def __init__(self) -> None:
        self.forward = False
        self.backward = False
        self.optimizers: set[int] = set()


class _Steps:
    def __init__(self, session: Session, batch: Callable[[], Shapes | None]) -> None:
        self._session = session
        self._batch = batch
        # For each loop now running, the batch that its arguments describe.
        self._loops: list[Shapes] = []
        self._functions: weakref.WeakKeyDictionary[Any, _Traced] = weakref.WeakKeyDictionary()
        self._calling: _Traced | None = None

    def watch_keras(self, keras: Any) -> None:
        model_class = keras.Model
        for name, position in _LOOPS.items():
            self._watch_loop(model_class, name, position)
        for mode in ("train", "test", "predict"):
            self._watch_step_function(model_class, mode)
        around(keras, "layers.Layer.__call__", self._replay_call)
        around(
            keras.layers.Layer,
            "__call__",
            lambda args, kwargs: self._on_layer(isinstance(args[0], model_class), args, kwargs),
        )
        optimizer = keras.optimizers.Optimizer
        after(optimizer, "__init__", self._on_new_optimizer)
        update = "apply" if hasattr(optimizer, "apply") else "apply_gradients"
        around(optimizer, update, self._on_update)

    def watch_tensorflow(self, tf: Any) -> None:
        around(tf, "__internal__.function.Function.__call__", self._replay_call)
        around(tf, "__internal__.function.Function.__call__", self._on_function)
        around(tf, "GradientTape.gradient", self._on_gradient)

    def _watch_loop(self, model_class: Any, name: str, position: int) -> None:
        def enter(args: Args, kwargs: Kwargs) -> Leave:
            self._session.report.fields["expects_steps"] = True
            batch = argument(args, kwargs, position, "batch_size") or _DEFAULT_BATCH
            held_out = kwargs.get("validation_split") or 0.0
            self._loops.append(_batch_shapes(argument(args, kwargs, 1, "x"), batch, held_out))
            return leave

        def leave(_result: Any, _returned: bool) -> None:
            self._loops.pop()

        around(model_class, name, enter)

    def _watch_step_function(self, model_class: Any, mode: str) -> None:
        """Keras makes `model.train_function` and its like, and calls one for each batch."""
        attribute = f"{mode}_function"
        make = getattr(model_class, f"make_{attribute}")

        def time_function(model: Any) -> None:
            function = getattr(model, attribute)
            if not getattr(function, "timed_by_batchfit", False):
                owner = weakref.ref(model)
                token = object()
                timed: Any = wrapped(
                    function, lambda args, _: self._replay_batch(owner(), token, mode, args)
                )
                timed = wrapped(timed, lambda args, _: self._on_batch(owner(), mode, args))
                timed.timed_by_batchfit = True
                setattr(model, attribute, timed)

        @functools.wraps(make)
        def make_timed(model: Any, *args: Any, **kwargs: Any) -> Any:
            made = make(model, *args, **kwargs)
            is_stored = made is not None and made is getattr(model, attribute, None)
            shielded(time_function, model)
            # Keras 2 stores what is returned over what was set.
            return getattr(model, attribute) if is_stored else made

        setattr(model_class, f"make_{attribute}", make_timed)

    def _replay_batch(
        self, model: Any, token: object, mode: str, args: Args
    ) -> Leave | Instead | None:
        rehearsal, batch = self._session.rehearsal, self._batch()
        if rehearsal is None or batch is None:
            return None
        key = token, len(model.trainable_weights) if mode == "train" else 0
        if len(args) == 1:
            return replay_or_run(rehearsal, key, batch, mode == "train")
        # On JAX a step is given the model's state, and hands it back.
        parts = (lambda result: result[0]), (lambda kept: (kept, args[0]))
        return replay_or_run(rehearsal, key, batch, mode == "train", *parts)

    def _replay_call(self, args: Args, kwargs: Kwargs) -> Leave | Instead | None:
        """Of a model or a `tf.function`, unless a tape needs to see what it does."""
        session, called = self._session, args[0]
        if session.rehearsal is None or session.open_call is not called or _tape_is_recording():
            return None
        session.open_call = None
        plain = [one for one in (*args[1:], *kwargs.values()) if isinstance(one, (bool, int, str))]
        trains = self._calling is not None and self._calling.backward
        key = weakref.ref(called), tuple(plain)
        return replay_or_run(session.rehearsal, key, shapes_in((args[1:], kwargs)), trains)

    def _on_batch(self, model: Any, mode: str, args: Args) -> Leave | None:
        session = self._session
        if session.busy:
            return None
        shapes = shapes_in(args[-1:]) or (self._loops[-1] if self._loops else [])
        batches = int(getattr(model, "steps_per_execution", None) or 1)
        if mode == "test" and getattr(model, "optimizer", None) is not None:
            # A baseline is often evaluated before `fit`, which needs far more memory.
            session.iterations.expects_training = True
        self._prepare()
        session.iterations.whole_step_begins(shapes, mode == "train")

        def on_return(result: Any) -> None:
            self._wait_for(result)
            self._count_weights(model)
            session.iterations.whole_step_ends(mode == "train", batches)

        return session.occupy(on_return)

    def _on_layer(self, is_model: bool, args: Args, kwargs: Kwargs) -> Leave | None:
        session, layer, inputs = self._session, args[0], (args[1:], kwargs)
        traced = self._calling
        if traced is not None:

            def note_layer(_result: Any, returned: bool) -> None:
                if returned and (is_model or layer.weights):
                    traced.forward = True
                    self._count_weights(layer)

            return note_layer
        if not is_model or self._is_nested() or _is_symbolic(inputs):
            return None
        self._prepare()
        session.iterations.forward_begins(id(layer), shapes_in(inputs), _tape_is_recording())

        def on_return(result: Any) -> None:
            self._wait_for(result)
            self._count_weights(layer)
            session.iterations.forward_ends()

        session.open_call = layer
        return session.occupy(on_return)

    def _on_function(self, args: Args, kwargs: Kwargs) -> Leave | None:
        """Whether a function runs a model is known only once its first call has traced it."""
        if self._is_nested():
            return None
        session, function, iterations = self._session, args[0], self._session.iterations
        traced = self._calling = self._functions.setdefault(function, _Traced())
        shapes, may_train = shapes_in((args[1:], kwargs)), _tape_is_recording()
        known = traced.forward
        if known:
            self._prepare()
            iterations.forward_begins(id(function), shapes, may_train or traced.backward)
        started = perf_counter()

        def on_return(result: Any) -> None:
            if traced.forward or traced.backward or traced.optimizers:
                self._wait_for(result)
            if traced.forward:
                session.uses("keras")
                if not known:
                    trains = may_train or traced.backward
                    iterations.forward_begins(id(function), shapes, trains, started)
                iterations.forward_ends()
            if traced.backward:
                iterations.backward_ends()
            iterations.optimizers |= traced.optimizers
            for optimizer in traced.optimizers:
                iterations.update_ends(optimizer)

        release = session.occupy(on_return)
        session.open_call = function if known else None

        def leave(result: Any, returned: bool) -> None:
            self._calling = None
            release(result, returned)

        return leave

    def _on_gradient(self, _args: Args, _kwargs: Kwargs) -> Leave | None:
        if self._calling is not None:
            self._calling.backward = True
        if self._is_nested():
            return None

        def on_return(result: Any) -> None:
            self._wait_for(result)
            self._session.iterations.backward_ends()

        return self._session.occupy(on_return)

    def _on_new_optimizer(self, _args: Args) -> None:
        self._session.iterations.expects_update = True

    def _on_update(self, args: Args, _kwargs: Kwargs) -> Leave | None:
        if self._calling is not None:
            self._calling.optimizers.add(id(args[0]))
        if self._is_nested():
            return None

        def on_return(result: Any) -> None:
            self._wait_for(result)
            self._session.iterations.update_ends(id(args[0]))

        return self._session.occupy(on_return)

    def _is_nested(self) -> bool:
        """Inside a timed call, one of Keras' loops, or a graph that is being built."""
        if self._session.busy or self._loops:
            return True
        tf = sys.modules.get("tensorflow")
        return tf is not None and not tf.executing_eagerly()

    def _prepare(self) -> None:
        self._session.uses("keras")
        if not self._session.iterations.log.seen:
            self._session.report.write_if_due()
        self._session.data_limit.apply()

    def _wait_for(self, result: Any) -> None:
        self._session.synchronize()
        for tensor in tensors_in(result):
            if hasattr(tensor, "block_until_ready"):
                tensor.block_until_ready()

    def _count_weights(self, layer: Any) -> None:
        if self._session.warming_up:
            self._session.add_weights({_weight_id(w): _variable_bytes(w) for w in layer.weights})


def _weight_id(variable: Any) -> int:
    """On PyTorch it is the parameter's, under which the weight may already have been counted."""
    value = getattr(variable, "_value", None)
    return id(value if hasattr(value, "requires_grad") else variable)


def _variable_bytes(variable: Any) -> int:
    dtype = str(getattr(variable.dtype, "name", variable.dtype))
    bits = "".join(filter(str.isdecimal, dtype.partition("_")[0])) or "8"
    return int(math.prod(variable.shape)) * int(bits) // 8


def _batch_shapes(data: Any, batch: int, held_out: float) -> Shapes:
    """The first batch of arrays, or of a dataset whose shapes are fixed. Otherwise empty."""
    if hasattr(data, "element_spec"):
        return shapes_in(data.element_spec)
    return [[min(batch, int(rows * (1 - held_out))), *rest] for rows, *rest in shapes_in(data)]


def _is_symbolic(inputs: Any) -> bool:
    return any(
        type(tensor).__name__.endswith(_SYMBOLIC_NAMES) or getattr(tensor, "is_meta", False)
        for tensor in tensors_in(inputs)
    )


def _tape_is_recording() -> bool:
    record = sys.modules.get("tensorflow.python.eager.record")
    return bool(record and record.could_possibly_record())


def install(session: Session, batch: Callable[[], Shapes | None]) -> None:
    steps = _Steps(session, batch)
    when_imported("keras", steps.watch_keras)
    when_imported("tf_keras", steps.watch_keras)
    when_imported("tensorflow", steps.watch_tensorflow)
