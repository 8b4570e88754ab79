import os
import signal

import pytest

from asrpipe.errors import RunError
from asrpipe.workers import WorkerPool, map_in_threads


def square(number):
    if number == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return number**2


def test_results_keep_their_order_and_items_are_taken_only_as_needed():
    with WorkerPool(square, 2, "test") as pool:
        for mapper in (pool.map, lambda items: map_in_threads(square, items, 2)):
            items = iter(range(1000))
            assert next(mapper(items)) == 0 and next(items) < 10
            assert list(mapper(range(50))) == [n**2 for n in range(50)]


@pytest.mark.parametrize(("item", "error", "message"), [("die", RunError, "SIGKILL"), ("x", TypeError, "unsupported")])
def test_a_failure_arrives_instead_of_a_wait(item, error, message):
    with WorkerPool(square, 2, "test") as pool, pytest.raises(error, match=message):
        list(pool.map([1, item, *range(1000)]))
