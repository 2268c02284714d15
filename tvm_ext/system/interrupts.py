"""Ctrl-C while TVM is at work.

An exception raised inside TVM's callbacks or destructors is dropped, or comes out as one of TVM's
own errors. So the interrupt waits until the code is ours again.
"""

import _thread
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_RETRY_SECONDS = 0.005


def _must_wait(frame: FrameType | None) -> bool:
    for caller, _ in traceback.walk_stack(frame):
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        function = caller.f_code.co_name
        # An interrupted join forgets its thread, which then aborts the exit from inside LLVM.
        is_joining = (package, function) == ("threading", "join")
        if package in ("tvm", "tvm_ffi") or function == "__del__" or is_joining:
            return True
    return False


@contextmanager
def interruptible() -> Iterator[None]:
    """A block that Ctrl-C ends with KeyboardInterrupt. A program's own handler is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    was_pressed = False
    retry: threading.Timer | None = None

    def handle(_: int, frame: FrameType | None) -> None:
        nonlocal was_pressed, retry
        was_pressed = True
        if not _must_wait(frame):
            raise KeyboardInterrupt
        retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main)
        retry.start()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    except Exception:
        # A child process gets the signal too, and its failure is no news.
        if not was_pressed:
            raise
    finally:
        if retry:
            retry.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if was_pressed:
        raise KeyboardInterrupt
