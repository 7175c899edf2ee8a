"""Run millions of tasks on real threads under random resizing, cancelling, rejection and shutdown.

    python benchmarks/soak.py [--tasks N] [--seed N]

Work comes in rounds. After each, no task may be lost or have run twice, and the counters must add up.
Rounds alternate between a new pool that is shut down during the round and one long-lived pool, in which
a leak would accumulate. The seed fixes the random choices, but not the threads' timing.
"""

from __future__ import annotations

import argparse
import faulthandler
import gc
import platform
import random
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import verified_pool as vp
from run_checks import IS_FREE_THREADED, exit_if_gil_was_enabled, exit_on_thread_error
from soak_round import Round, require

ROUND_TIMEOUT_SECONDS = 120
ROUND_PAIRS_PER_BATCH = 10
MAX_BLOCK_GROWTH = 15_000  # a leak of one memory block per task exceeds this within a batch

QUEUE_FACTORIES: list[Callable[[], vp.TaskQueue | None]] = [
    lambda: None,
    vp.LinkedBlockingQueue,
    vp.LinkedBlockingDeque,
    partial(vp.ArrayBlockingQueue, 4),
    partial(vp.ArrayBlockingQueue, 500),
    partial(vp.PriorityBlockingQueue, capacity=200),
    partial(vp.DelayQueue, capacity=200),
    vp.SynchronousQueue,
]


class Soak:
    def __init__(self, generator: random.Random) -> None:
        self.generator = generator
        self.long_lived_pool = vp.ThreadPoolExecutor(
            4, queue=vp.LinkedBlockingQueue(), worker_context=partial(_track_worker, set()), daemon=True
        )
        self.total_counts: Counter[str] = Counter()

    def run_batch(self) -> int:
        """Return the fewest live memory blocks after any pair, as a free-threaded build frees some late."""
        return min(self._run_round_pair() for _ in range(ROUND_PAIRS_PER_BATCH))

    def _run_round_pair(self) -> int:
        generator = self.generator
        faulthandler.dump_traceback_later(ROUND_TIMEOUT_SECONDS, exit=True)
        open_contexts: set[object] = set()
        pool = vp.ThreadPoolExecutor(
            4,
            queue=generator.choice(QUEUE_FACTORIES)(),
            growth=generator.choice(list(vp.Growth)),
            worker_context=partial(_track_worker, open_contexts),
            daemon=True,
        )
        counts = Round(pool, generator.random(), shuts_down=True).run()
        require(not open_contexts, "a worker_context was still open after termination")
        self.total_counts.update(counts, pools=1)

        self.long_lived_pool.queue.capacity = generator.choice([None, None, 16, 500])
        counts = Round(self.long_lived_pool, generator.random(), shuts_down=False).run()
        self.total_counts.update(counts)
        faulthandler.cancel_dump_traceback_later()
        gc.collect()
        return sys.getallocatedblocks()


@contextmanager
def _track_worker(open_contexts: set[object]) -> Iterator[None]:
    open_contexts.add(token := object())
    try:
        yield
    finally:
        open_contexts.remove(token)


def get_peak_mebibytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=10_000_000, help="run at least this many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    exit_on_thread_error()
    exit_if_gil_was_enabled()
    gil = "off" if IS_FREE_THREADED else "on"
    print(f"Python {platform.python_version()}, GIL {gil}, seed {options.seed}", flush=True)
    sys.setswitchinterval(1e-4)  # many more thread switches inside the pool's operations
    start_time, soak = time.monotonic(), Soak(random.Random(options.seed))
    first_block_count = block_count = soak.run_batch()
    first_peak = get_peak_mebibytes()
    while soak.total_counts["ran"] < options.tasks:
        block_count = soak.run_batch()
        growth = block_count - first_block_count
        require(growth < MAX_BLOCK_GROWTH, f"memory grew from {first_block_count} blocks to {block_count}")
    soak.long_lived_pool.shutdown()
    print(", ".join(f"{name} {count:,}" for name, count in soak.total_counts.items()))
    print(f"live memory blocks: {first_block_count:,} at first, {block_count:,} at the end")
    print(f"peak resident memory: {first_peak:.0f} MiB at first, {get_peak_mebibytes():.0f} MiB at the end")
    print(f"none lost, none run twice, counters add up, in {time.monotonic() - start_time:.0f} s")


if __name__ == "__main__":
    main()
