"""Random scripts reach the same quiescent state after each step on our pool and on a real JDK's."""

import random
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import verified_pool as vp
from harness import run_command, skip_missing_tool, wait_until

SCRIPT_COUNT, STEP_COUNT = 200, 30
WEIGHTS = {"submit": 50, "finish": 28, "resize": 12, "prestart": 5, "shutdown": 2, "shutdown_now": 1}


def draw_sizes(rng):
    maximum = rng.randint(1, 4)
    return rng.randint(0, maximum), maximum


def generate_script(seed):
    rng = random.Random(seed)
    capacity = rng.choice([-1, 0, 1, 3])  # unbounded, synchronous or bounded
    policies = ["AbortPolicy", "CallerRunsPolicy", "DiscardPolicy"]
    if capacity:  # on a synchronous queue the JDK's overflows the stack
        policies.append("DiscardOldestPolicy")
    steps = [("new", *draw_sizes(rng), capacity, rng.choice([0, 3600]), rng.choice(policies))]
    for step in rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEP_COUNT):
        steps.append((step, *draw_sizes(rng)))
    return steps


def format_step(step):
    return " ".join(map(str, step))


class Driver:
    """Our side of Driver.java."""

    def __init__(self, core, maximum, capacity, keep_alive, policy):
        queue = (
            vp.LinkedBlockingQueue(capacity if capacity > 0 else None) if capacity else vp.SynchronousQueue()
        )
        self.pool = vp.ThreadPoolExecutor(
            maximum,
            core_workers=core,
            keep_alive=keep_alive,
            queue=queue,
            growth=vp.Growth.QUEUE_FIRST,
            rejection_policy=getattr(vp, policy)(),
        )
        self.caller, self.running, self.submitted = threading.current_thread(), {}, 0

    def task(self, number):
        if threading.current_thread() is not self.caller:
            finish = self.running[number] = threading.Event()
            finish.wait()

    def execute_step(self, step, first, second):
        pool = self.pool
        match step:
            case "submit":
                self.submitted += 1
                with suppress(vp.RejectedExecutionError):
                    pool.execute(self.task, self.submitted - 1)
            case "finish" if self.running:
                self.running.pop(sorted(self.running)[first % len(self.running)]).set()
            case "resize":
                pool.resize(core_workers=first, max_workers=second)
            case "prestart" if not pool.is_shutdown():
                return pool.prestart_core_workers()
            case "shutdown":
                pool.shutdown(wait=False)
            case "shutdown_now":
                return [task.args[0] for task in pool.shutdown_now()]
        return ""

    def is_quiescent(self):
        pool, busy, stats = self.pool, len(self.running), self.pool.stats()
        idle_limit = pool.max_workers if pool.keep_alive else pool.core_workers
        may_idle = not stats.queued and stats.pool_size <= idle_limit and not pool.is_shutdown()
        return (
            self.submitted == busy + stats.queued + stats.completed + stats.rejected + stats.cancelled
            and stats.active == busy
            and (stats.pool_size == busy or may_idle)
            and (stats.pool_size or (not stats.queued and pool.is_shutdown() == pool.is_terminated()))
        )

    def wait_for_quiescence(self):
        # Twice, because the counters are read one after another.
        wait_until(lambda: self.is_quiescent() and self.is_quiescent(), "the pool to become quiescent")
        stats = self.pool.stats()
        return (
            f"size={stats.pool_size} running={sorted(self.running)} "
            f"queue={[task.args[0] for task in self.pool.queue]} "
            f"rejected={stats.rejected} terminated={self.pool.is_terminated():d}"
        )

    def close(self):
        self.pool.shutdown_now()
        for finish in self.running.values():
            finish.set()


def record_transcript(steps):
    driver = Driver(*steps[0][1:])
    try:
        return [format_step(steps[0])] + [
            f"{format_step(step)} -> {driver.execute_step(*step)} {driver.wait_for_quiescence()}"
            for step in steps[1:]
        ]
    finally:
        driver.close()


def test_scripts_reach_same_states_as_jdk():
    if not shutil.which("javac"):
        skip_missing_tool("a JDK")
    scripts = [generate_script(seed) for seed in range(SCRIPT_COUNT)]
    source = "\n".join(format_step(step) for steps in scripts for step in steps)
    jdk_lines = iter(
        run_command("java", Path(__file__).with_name("Driver.java"), input=source).stdout.splitlines()
    )
    for steps in scripts:
        assert record_transcript(steps) == [next(jdk_lines) for _ in steps]
