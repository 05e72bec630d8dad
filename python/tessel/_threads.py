"""Locks that survive a fork, and native calls that hear Ctrl-C."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress


class Lock:
    """A forked child finds it free: the thread that held it is not there. What it guards must always be whole."""

    def __init__(self) -> None:
        self.renew()
        _LOCKS.add(self)

    def renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_LOCKS: weakref.WeakSet[Lock] = weakref.WeakSet()


def _renew_locks() -> None:
    for lock in _LOCKS:
        lock.renew()


os.register_at_fork(after_in_child=_renew_locks)


def run_interruptibly(work: Callable[[], None], interrupt: Callable[[], None]) -> None:
    """Python runs signal handlers only in the main thread, and not during a native call; so that thread waits."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    failures: list[BaseException] = []
    started, ended = threading.Lock(), threading.Event()

    def run() -> None:
        try:
            if started.acquire(blocking=False):
                work()
        except BaseException as failure:
            failures.append(failure)
        finally:
            ended.set()

    try:
        thread = _start(run)
        while not ended.wait(0.1):  # a signal that reaches another thread does not wake this one
            pass
    except BaseException:
        interrupt()
        # The work uses memory that the caller is about to free. Either it never starts, or it ends first.
        if not started.acquire(blocking=False):
            while not ended.is_set():
                with suppress(KeyboardInterrupt):
                    ended.wait()
        raise
    if thread:
        thread.join()
    if failures:
        raise failures.pop()


def _start(run: Callable[[], None]) -> threading.Thread | None:
    thread = threading.Thread(target=run, name="tessel")
    try:
        thread.start()
    except RuntimeError:  # the interpreter is ending, or the process may have no more threads
        run()
        return None
    return thread
