"""Running a signal handler at one named point of a call, and delaying the start of a thread."""

import sys
import threading


def run_with_handler(call, function_name, handler):
    """Return `call()`, running `handler` when a C function called `function_name` first returns."""

    def on_profile_event(frame, event, function):
        if event == "c_return" and function.__name__ == function_name:
            sys.setprofile(None)
            handler()

    try:
        sys.setprofile(on_profile_event)
        return call()
    finally:
        sys.setprofile(None)


def create_delayed_thread(target, delay, **options):
    """Return a plain `Thread` that calls `delay` before it reports that it has started."""
    thread = threading.Thread(target=target, **options)
    bootstrap = thread._bootstrap
    thread._bootstrap = lambda: (delay(), bootstrap())
    return thread
