"""Initialises the variables of a ``tf.compat.v1`` graph in the order that their values need."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

from trainvitals.callbacks.alerts import warn

_CHECKS = ("VarIsInitializedOp", "IsVariableInitialized")


def smart_initialize(variables: Iterable[Any] | None = None, sess: Any = None) -> list[Any]:
    """Initialise the variables that are not yet, each after those that its initial value reads.

    It changes no existing operation, and is safe to call again.

    Args:
        variables: By default the graph's global and local variables. Any others that their
            initial values read are initialised too, if they need it.
        sess: By default the default session.

    Returns:
        The variables that this call initialised, in order.

    >>> import tensorflow.compat.v1 as tf
    >>> with tf.Graph().as_default(), tf.Session() as sess:
    ...     a = tf.Variable(tf.random_normal([]), name="a")
    ...     b = tf.Variable(a + 1, name="b")
    ...     [variable.name for variable in smart_initialize([b])], smart_initialize()
    (['a:0', 'b:0'], [])
    """
    import tensorflow as tf

    v1 = tf.compat.v1
    sess = v1.get_default_session() if sess is None else sess
    if sess is None and (tf.executing_eagerly() or tf.inside_function()):
        warn("smart_initialize is not needed in eager mode: variables get their values when made.")
        return []
    if sess is None:
        raise ValueError(
            "smart_initialize needs a session: pass sess=, or call it inside "
            "`with tf.compat.v1.Session():`"
        )
    with sess.graph.as_default():
        everything = [*v1.global_variables(), *v1.local_variables()]
        wanted = everything if variables is None else _checked(variables, sess.graph)
        known = {variable.op: variable for variable in [*everything, *wanted]}
        missing = _uninitialized(known, sess)

    order: TopologicalSorter[Any] = TopologicalSorter()
    pending = [variable.op for variable in reversed(wanted) if variable.op in missing]
    seen = set(pending)
    while pending:
        op = pending.pop()
        reads = [read for read in _variables_read(known[op], known) if read in missing]
        order.add(op, *reads)
        pending += [read for read in reads if read not in seen]
        seen.update(reads)

    done: list[Any] = []
    order.prepare()
    while ready := order.get_ready():
        sess.run([known[op].initializer for op in ready])
        order.done(*ready)
        done += [known[op] for op in ready]
    return done


def _checked(variables: Any, graph: Any) -> list[Any]:
    import tensorflow as tf

    listed = [variables] if tf.is_tensor(variables) else list(variables)
    for variable in listed:
        if not isinstance(variable, tf.Variable):
            raise TypeError(f"variables must hold tf.Variable objects, not {variable!r}")
        if variable.initializer is None or variable.graph is not graph:
            raise ValueError(f"the variable {variable.name} is not of the session's graph")
    return listed


def _uninitialized(known: Mapping[Any, Any], sess: Any) -> set[Any]:
    """Checks that the graph already has are used again, so that it does not grow with each call."""
    import tensorflow as tf

    checks, missing = {}, set()
    for op, variable in known.items():
        for consumer in op.outputs[0].consumers():
            is_check = consumer.type in _CHECKS and not consumer.control_inputs
            if is_check and sess.graph.is_fetchable(consumer):
                checks[op] = consumer.outputs[0]
                break
        else:
            if not sess.graph.finalized:
                with tf.control_dependencies(None):
                    checks[op] = tf.compat.v1.is_variable_initialized(variable)
                continue
            try:
                sess.run(variable)
            except tf.errors.FailedPreconditionError:
                missing.add(op)
    answers = sess.run(list(checks.values())) if checks else []
    return missing | {op for op, is_set in zip(checks, answers, strict=True) if not is_set}


def _variables_read(variable: Any, known: Mapping[Any, Any]) -> Iterator[Any]:
    """Walks with a list of its own, since graphs can be deeper than Python's stack."""
    pending, seen = [variable.initializer], {variable.op}
    while pending:
        op = pending.pop()
        for source in [*(tensor.op for tensor in op.inputs), *op.control_inputs]:
            if source not in seen:
                seen.add(source)
                if source in known:
                    yield source
                else:
                    pending.append(source)
