"""Checks that invalidate a run of the benchmark or the soak."""

import os
import sys
import sysconfig
import threading

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def exit_on_thread_error() -> None:
    """Exit the process with status 1 at the first exception that reaches `threading.excepthook`.

    A pool replaces a worker that dies, so the results alone would not show the failure.
    """

    def report_and_exit(details: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(details)
        os._exit(1)

    threading.excepthook = report_and_exit


def exit_if_gil_was_enabled() -> None:
    """On a free-threaded build, exit if an extension module or the environment has enabled the GIL."""
    if IS_FREE_THREADED and getattr(sys, "_is_gil_enabled", bool)():
        sys.exit("the GIL is enabled on this free-threaded build; set PYTHON_GIL=0")
