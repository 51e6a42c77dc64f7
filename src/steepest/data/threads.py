"""Run tasks on this machine's cores, with results in a fixed order."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial
from numbers import Integral
from typing import ParamSpec, TypeVar

from joblib import cpu_count

from .blas import as_worker, single_threaded

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# On Windows, Ctrl-C does not end a wait. It is answered when the wait times out.
_WAIT_SECONDS = 0.1


def ordered_map(task: Callable[[S], T], items: Iterable[S], threads: int) -> Iterator[T]:
    """Like `map`, on threads. Few items are in flight, so memory is bounded and Ctrl-C is quick.

    The threads end with the pass, which leaves nothing behind for a fork to break.
    """
    if threads == 1:
        yield from map(task, items)
        return
    pool = ThreadPoolExecutor(threads)
    interrupted = False
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(_work, task, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        interrupted = True  # A task that is under way may be long, and nobody wants its result.
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)


def _work(task: Callable[..., T], *arguments: object) -> T:
    with as_worker():
        return task(*arguments)


def interruptible(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Make one long call on another thread, so that this one can answer Ctrl-C at once.

    The call must release the GIL, as `numpy.linalg` does and `scipy.linalg` does not. After an
    interrupt it runs on unheeded, so it must change nothing that outlives it.
    """
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        return function(*args, **kwargs)
    outcome: Future[T] = Future()
    call = partial(copy_context().run, function, *args, **kwargs)  # `np.errstate` goes with it.

    def run() -> None:
        try:
            outcome.set_result(_work(call))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(_WAIT_SECONDS)
    return outcome.result()


@cache
def _cores(process: int) -> int:
    return int(cpu_count())


@contextmanager
def own_threads(n_jobs: int | None) -> Iterator[int]:
    """Take over from BLAS's threads, and yield how many of our own to use."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    cores = _cores(os.getpid())
    with single_threaded() as blas_limits:
        if n_jobs is None:
            # joblib's workers and threadpoolctl both make their limits known through BLAS.
            asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
            yield max(1, min(cores, *blas_limits, int(asked) if asked.isdecimal() else cores))
        else:
            yield n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)
