from functools import partial

import pytest
import tensorflow as tf

from trainvitals.adapters.tensorflow import smart_initialize
from trainvitals.callbacks import VitalsWarning

v1 = tf.compat.v1


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


@pytest.fixture(params=[True, False], ids=["resource", "reference"])
def variable(request, session):
    return partial(v1.Variable, use_resource=request.param)


def names(variables):
    return [each.op.name for each in variables]


def test_each_comes_after_what_it_reads(session, variable):
    a = variable(v1.random_normal([3]), name="a")
    b = variable(a * 2, name="b")
    c = variable(tf.cond(tf.constant(True), lambda: a + b, lambda: -a), name="c")
    assert names(smart_initialize([c, b, a])) == ["a", "b", "c"]
    a, b, c = session.run([a, b, c])
    assert (b == a * 2).all() and (c == a + b).all()


def test_it_keeps_values_and_is_safe_to_call_again(session, variable):
    a = variable(1.0, name="a")
    smart_initialize()
    session.run(a.assign(5.0))
    b = variable(a + 1, name="b")
    variable(0, name="count", collections=[v1.GraphKeys.LOCAL_VARIABLES])
    assert sorted(names(smart_initialize())) == ["b", "count"]
    version = session.graph.version
    assert smart_initialize() == [] and session.graph.version == version
    assert session.run([a, b]) == [5.0, 6.0]


def test_only_what_is_asked_for_and_what_that_reads(session, variable):
    a, other = variable(1.0, name="a"), variable(2.0, name="other")
    assert smart_initialize([]) == []
    assert names(smart_initialize(variable(a + 1, name="b"))) == ["a", "b"]
    with pytest.raises(tf.errors.FailedPreconditionError):
        session.run(other)


def test_the_graph_s_operations_stay_as_they_were(session, variable):
    a = variable(1.0)
    doubled = variable(a * 2) + a
    before = session.graph.as_graph_def().node
    smart_initialize()
    assert session.graph.as_graph_def().node[: len(before)] == list(before)
    session.run(a.assign(10.0))
    assert session.run(doubled) == 12.0


def test_a_finalized_graph(session, variable):
    b = variable(variable(1.0) + 1)
    session.graph.finalize()
    assert len(smart_initialize()) == 2 and smart_initialize() == []
    assert session.run(b) == 2.0


def test_a_session_that_is_given_from_eager_code():
    with tf.Graph().as_default() as graph:
        last = v1.Variable(v1.Variable(3.0) + 4)
    with v1.Session(graph=graph) as session:
        smart_initialize([last], session)
        assert session.run(last) == 7.0


def test_eager_mode_needs_none():
    with pytest.warns(VitalsWarning, match="not needed in eager mode"):
        assert smart_initialize([tf.Variable(1.0)]) == []


def test_bad_arguments_are_named(session):
    with tf.Graph().as_default():
        foreign = v1.Variable(1.0, name="foreign")
    with pytest.raises(ValueError, match="foreign:0 is not of the session's graph"):
        smart_initialize([foreign])
    with pytest.raises(TypeError, match=r"tf\.Variable objects, not 'a'"):
        smart_initialize(["a"])


def test_graph_mode_needs_a_session():
    with tf.Graph().as_default(), pytest.raises(ValueError, match="pass sess="):
        smart_initialize()
