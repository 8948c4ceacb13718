import threading

import pytest

from fastensemble.threads import map_in_threads


@pytest.mark.parametrize("n_threads", [1, 2, 9])
def test_results_keep_the_order_of_the_items(n_threads):
    assert map_in_threads(abs, range(-50, 0), n_threads) == list(range(50, 0, -1))


@pytest.mark.parametrize("kind", [IndexError, KeyboardInterrupt])
def test_the_first_item_to_fail_gives_the_error_and_no_thread_stays(kind):
    both_started, before = threading.Barrier(2), threading.active_count()

    def fail(item):
        both_started.wait(10)
        raise kind(item)

    with pytest.raises(kind, match=r"^0$"):
        map_in_threads(fail, range(100), 2)
    assert threading.active_count() == before
