from collections import Counter

from trainvitals.callbacks.memory.bag import CHUNK, Bag


def test_each_object_comes_out_once_even_if_it_is_added_again_meanwhile():
    bag, late = Bag(), object()
    bag.add([])
    addresses = bag.add([[] for _ in range(CHUNK + 1)] * 2)  # Only the bag keeps these alive.
    taken = []
    for chunk in bag.take_new():
        taken += chunk
        bag.add([*chunk, late])
    assert Counter(map(id, taken)) == Counter({*addresses.tolist(), id(late)})


def test_objects_are_counted_by_identity():
    bag, one, other = Bag(), [], []
    bag.add([one, other, one])
    bag.add([one])
    assert {id(value): count for value, count in bag.take_counts()} == {id(one): 3, id(other): 1}
