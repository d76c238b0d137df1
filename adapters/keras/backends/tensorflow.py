"""Keras on TensorFlow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import keras
import tensorflow as tf

from .. import anatomy, internals
from .base import Backend, Feed
from .tensorflow_kernels import TensorFlowKernels


class TensorFlowBackend(Backend):
    exhausted = (StopIteration, tf.errors.OutOfRangeError)
    graphs_hold_state = True

    def kernels(self) -> TensorFlowKernels:
        return TensorFlowKernels()

    def is_eager(self, model: Any) -> bool:
        is_eager = model.run_eagerly or tf.config.functions_run_eagerly()
        return bool(is_eager and model.distribute_strategy.num_replicas_in_sync == 1)

    def take(self, feed: Feed, most: int) -> list[Any]:
        batches = list(islice(feed, most))
        if not batches:
            raise StopIteration
        return batches

    def measure(self, feed: Feed, most: int) -> tuple[None, Feed]:
        return None, feed  # The compiled loop takes the batches itself.

    def whole(self, model: Any, batch: Any) -> Any:
        def join(value: Any) -> Any:
            if isinstance(value, tf.experimental.Optional):  # Stands for an input of None.
                return None
            if isinstance(value, tf.distribute.DistributedValues):
                return tf.concat(model.distribute_strategy.experimental_local_results(value), 0)
            return value

        return tf.nest.map_structure(join, batch)

    def trace(self) -> object:
        return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def concrete(self, tensor: Any) -> Any:
        return tensor if tf.executing_eagerly() else None

    def gradient(self, gradient: Any) -> Any:
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        # The optimizer adds the replicas' gradients, but Keras averages what their steps return.
        return gradient if replicas == 1 else tf.convert_to_tensor(gradient) * replicas

    def fuses(self, model: Any) -> bool:
        # A rehearsal here must stop at the first update, so it cannot serve several optimizers.
        is_simple = len(anatomy.optimizers(model)) == 1
        return bool(model.jit_compile and is_simple and not self.is_eager(model))

    def compile_rehearsal(self, function: Callable[..., Any]) -> Any:
        def without_updates(batch: Any) -> Any:
            with keras.StatelessScope(collect_losses=True):
                return function(batch)

        return tf.function(
            without_updates, jit_compile=True, reduce_retracing=True, autograph=False
        )

    def obstacle(self, model: Any) -> str | None:
        strategy = model.distribute_strategy
        if strategy.num_replicas_in_sync == 1 or type(strategy) is tf.distribute.MirroredStrategy:
            return None
        return f"{type(strategy).__name__} is not supported"

    def has_random_state(self) -> bool:
        if tf.executing_eagerly():
            return False
        graph = tf.compat.v1.get_default_graph().as_graph_def()
        nodes = [*graph.node, *(n for inner in graph.library.function for n in inner.node_def)]
        # With no seed at all, such an operation differs from run to run anyway.
        return any("seed2" in n.attr and (n.attr["seed"].i or n.attr["seed2"].i) for n in nodes)

    @contextmanager
    def keeping_plain_state(self, model: Any) -> Iterator[None]:
        saved = [(variable, tf.identity(variable)) for variable in _plain_variables(model)]
        try:
            yield
        finally:
            for variable, value in saved:
                variable.assign(value)


def _plain_variables(layer: Any) -> Iterator[Any]:
    for value in vars(layer).values():
        if isinstance(value, tf.random.Generator):
            yield value.state
        elif isinstance(value, tf.Variable):
            yield value
    for inner in internals.sublayers(layer):
        yield from _plain_variables(inner)
