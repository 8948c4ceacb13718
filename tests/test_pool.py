import signal
import sys
import threading
import time

import pytest

from fastensemble_kernels.pool import thread_pool


@pytest.fixture
def ctrl_c_raises():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_while_a_thread_starts_leaves_none(monkeypatch):
    before, start, ended = set(threading.enumerate()), threading.Thread.start, []

    def interrupted_start(thread):
        start(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt), thread_pool(2) as pool:
        pool.submit(lambda: ended.append(time.sleep(0.1)))
    assert ended == [None]
    assert set(threading.enumerate()) <= before


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals to a thread")
@pytest.mark.usefixtures("ctrl_c_raises")
def test_ctrl_c_while_a_thread_is_joined_leaves_none():
    before, leaving, ended = set(threading.enumerate()), threading.Event(), []

    def press_and_go_on():
        leaving.wait(10)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(time.sleep(0.1))

    def leave_at_once():
        with thread_pool(2) as pool:
            pool.submit(press_and_go_on)
            leaving.set()

    with pytest.raises(KeyboardInterrupt):
        leave_at_once()
    assert ended == [None]
    assert set(threading.enumerate()) <= before


def test_ctrl_c_that_breaks_a_wait_is_still_ctrl_c():
    def interrupted_wait():
        with (lock := threading.Lock()):
            lock.release()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), thread_pool(1):
        interrupted_wait()
    with pytest.raises(RuntimeError, match="unlocked"), thread_pool(1):
        threading.Lock().release()
