"""Every timed wait expires while freezegun or time-machine has stopped the clock."""

import pytest

PATCHES = {
    # An event loop's own timers need real_asyncio, with any executor.
    "freezegun": "import freezegun; freezegun.freeze_time('2020-01-01', real_asyncio=True).start()",
    "time_machine": "import time_machine; time_machine.travel(0, tick=False).start()",
}


@pytest.mark.parametrize("library", PATCHES)
def test_every_timed_wait_expires(run_patched, library):
    source = "from clients.programs import run_all_checks; run_all_checks(); print('done')"
    assert run_patched(library, PATCHES[library], source)[-1] == "done"


def test_moving_frozen_clock_neither_fires_nor_postpones_timers(run_patched):
    setup = "import freezegun; freezer = freezegun.freeze_time('2020-01-01'); clock = freezer.start()"
    source = """
        with verified_pool.ScheduledThreadPoolExecutor(1) as pool:
            late = pool.schedule(3600, int)
            clock.tick(7200)
            print(pool.schedule(0.01, late.done).result())
            early = pool.schedule(0.01, abs, -1)
            freezer.stop()
            print(early.result(), late.cancel())
    """
    assert run_patched("freezegun", setup, source) == ["False", "1 True"]
