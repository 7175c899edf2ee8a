"""gevent and eventlet, with their monkey patches applied before and after the pool is imported."""

import pytest

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
pytestmark = pytest.mark.parametrize("library", PATCHES)


def test_every_feature_and_timeout(run_patched, library):
    source = "from clients.programs import run_all_checks; run_all_checks(); print('done')"
    assert run_patched(library, PATCHES[library], source)[-1] == "done"


def test_waits_yield_to_other_greenlets_and_honour_library_timeout(run_patched, library):
    source = f"""
        import threading, {library} as green

        with verified_pool.ThreadPoolExecutor(1) as pool:
            release = threading.Event()
            future = pool.submit(release.wait)
            try:
                with green.Timeout(0.01):
                    future.result()
            except green.Timeout:
                print("timed out")
            green.spawn(release.set)
            print(future.result())
    """
    assert run_patched(library, PATCHES[library], source) == ["timed out", "True"]


def test_exit_matches_standard_pool(run_patched, library):
    source = """
        import time

        idle_pool, pool = verified_pool.ThreadPoolExecutor(2), verified_pool.ThreadPoolExecutor(1)
        idle_pool.submit(int).result()
        for number in range(3):
            pool.submit(lambda number=number: (time.sleep(0.005), print(number)))
    """
    # eventlet runs no green thread after the main one ends, with the standard pool either.
    assert run_patched(library, PATCHES[library], source) == (["0", "1", "2"] if library == "gevent" else [])
