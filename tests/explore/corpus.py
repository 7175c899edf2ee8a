"""Small programs, each with a bug and its repair.

A program is a class. `__init__(fixed)` makes its state, `get_tasks()` returns what runs concurrently,
and `check_invariant()` validates the outcome. The benchmark gives the same classes to frontrun.
"""

import concurrent.futures
import queue
import threading
import time
from contextlib import nullcontext
from threading import Lock

from verified_pool import ThreadPoolExecutor

PROGRAMS = []


class Program:
    def __init_subclass__(cls):
        PROGRAMS.append(cls)

    def __init__(self, fixed):
        self.fixed = fixed
        self.guard = Lock() if fixed else nullcontext()
        self.set_up()

    def set_up(self):
        pass

    def check_invariant(self):
        return True


def run_on_pool(tasks):
    with ThreadPoolExecutor(len(tasks)) as pool:
        for task in tasks:
            pool.submit(task)


def run_on_threads(tasks):
    threads = [threading.Thread(target=task) for task in tasks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def create_scenario(program, fixed, launch=run_on_pool):
    def run():
        state = program(fixed)
        tasks = state.get_tasks()
        if len(tasks) == 1:  # it makes its own threads
            tasks[0]()
        else:
            launch(tasks)
        assert state.check_invariant()

    return run


class LostUpdate(Program):
    value = 0

    def increment(self):
        with self.guard:
            self.value += 1

    def get_tasks(self):
        return [self.increment] * 2

    def check_invariant(self):
        return self.value == 2


class LostItemUpdate(Program):
    def set_up(self):
        self.hits = {"page": 0}

    def count(self):
        with self.guard:
            self.hits["page"] += 1

    def get_tasks(self):
        return [self.count] * 2

    def check_invariant(self):
        return self.hits["page"] == 2


total = 0
TOTAL_LOCK = Lock()


class LostGlobalUpdate(Program):
    def set_up(self):
        global total
        total = 0

    def add(self):
        global total
        with TOTAL_LOCK if self.fixed else nullcontext():
            total += 1

    def get_tasks(self):
        return [self.add] * 2

    def check_invariant(self):
        return total == 2


class LostClosureUpdate(Program):
    def set_up(self):
        issued = 0

        def issue():
            nonlocal issued
            with self.guard:
                issued += 1

        self.issue, self.issued = issue, lambda: issued

    def get_tasks(self):
        return [self.issue] * 2

    def check_invariant(self):
        return self.issued() == 2


class CheckThenAct(Program):
    def set_up(self):
        self.balance, self.paid = 100, []

    def withdraw(self):
        with self.guard:
            if self.balance >= 100:
                self.balance = 0
                self.paid.append(100)

    def get_tasks(self):
        return [self.withdraw] * 2

    def check_invariant(self):
        return sum(self.paid) == 100


class PopAfterTest(Program):
    def set_up(self):
        self.jobs = ["only"]

    def take(self):
        with self.guard:
            if self.jobs:
                self.jobs.pop()

    def get_tasks(self):
        return [self.take] * 2


class LazyInitialisation(Program):
    def set_up(self):
        self.connection, self.returned = None, []

    def connect(self):
        if self.connection is None:
            with self.guard:
                if self.connection is None:
                    self.connection = object()
        self.returned.append(self.connection)

    def get_tasks(self):
        return [self.connect] * 2

    def check_invariant(self):
        return self.returned[0] is self.returned[1]


class LockOrder(Program):
    def set_up(self):
        self.left, self.right = threading.Lock(), threading.Lock()

    def forward(self):
        with self.left, self.right:
            pass

    def backward(self):
        with self.right, self.left:
            pass

    def get_tasks(self):
        return [self.forward, self.forward if self.fixed else self.backward]


class MissedNotify(Program):
    def set_up(self):
        self.changed, self.ready = threading.Condition(), False

    def wait(self):
        if self.fixed:
            with self.changed:
                self.changed.wait_for(lambda: self.ready)
        elif not self.ready:
            with self.changed:
                self.changed.wait()

    def announce(self):
        with self.changed:
            self.ready = True
            self.changed.notify()

    def get_tasks(self):
        return [self.wait, self.announce]


class WaitWithoutLoop(Program):
    def set_up(self):
        self.changed, self.items = threading.Condition(), []

    def consume(self):
        with self.changed:
            while not self.items:
                self.changed.wait()
                if not self.fixed:
                    break
            self.items.pop()

    def produce(self):
        for item in range(2):
            with self.changed:
                self.items.append(item)
                self.changed.notify_all()

    def get_tasks(self):
        return [self.consume, self.consume, self.produce]


class PublishBeforeWrite(Program):
    def set_up(self):
        self.ready, self.data, self.seen = threading.Event(), None, None

    def publish(self):
        if not self.fixed:
            self.ready.set()
        self.data = 42
        self.ready.set()

    def read(self):
        self.ready.wait()
        self.seen = self.data

    def get_tasks(self):
        return [self.publish, self.read]

    def check_invariant(self):
        return self.seen == 42


class ChangedDuringIteration(Program):
    def set_up(self):
        self.sessions = {"a": 1, "b": 2}

    def report(self):
        for _ in list(self.sessions) if self.fixed else self.sessions:
            pass

    def log_in(self):
        self.sessions["c"] = 3

    def get_tasks(self):
        return [self.report, self.log_in]


class TornPair(Program):
    def set_up(self):
        self.checking, self.savings, self.audited = 10, 0, 10

    def transfer(self):
        with self.guard:
            self.checking -= 10
            self.savings += 10

    def audit(self):
        with self.guard:
            self.audited = self.checking + self.savings

    def get_tasks(self):
        return [self.transfer, self.audit]

    def check_invariant(self):
        return self.audited == 10


class GetAfterEmptyTest(Program):
    def set_up(self):
        self.jobs = queue.Queue()
        self.jobs.put("only")

    def drain(self):
        with self.guard:
            if not self.jobs.empty():
                self.jobs.get()

    def get_tasks(self):
        return [self.drain] * 2


class UseAfterClose(Program):
    def set_up(self):
        self.buffer = []

    def write(self):
        with self.guard:
            if self.buffer is not None:
                self.buffer.append("line")

    def close(self):
        with self.guard:
            self.buffer = None

    def get_tasks(self):
        return [self.write, self.close]


class TooManyPermits(Program):
    def set_up(self):
        self.permits, self.holders, self.limit_exceeded = (
            threading.Semaphore(1 if self.fixed else 2),
            [],
            False,
        )

    def enter(self):
        with self.permits:
            self.holders.append("visitor")
            if len(self.holders) > 1:
                self.limit_exceeded = True
            self.holders.pop()

    def get_tasks(self):
        return [self.enter] * 2

    def check_invariant(self):
        return not self.limit_exceeded


class WriteAfterBarrier(Program):
    def set_up(self):
        self.barrier, self.parts, self.sums = threading.Barrier(2), [], []

    def work(self):
        if self.fixed:
            self.parts.append(1)
        self.barrier.wait()
        if not self.fixed:
            self.parts.append(1)
        self.sums.append(sum(self.parts))

    def get_tasks(self):
        return [self.work] * 2

    def check_invariant(self):
        return self.sums == [2, 2]


class SleepAsSynchronisation(Program):
    def set_up(self):
        self.loaded, self.config, self.seen = threading.Event(), None, None

    def load(self):
        self.config = "loaded"
        self.loaded.set()

    def use(self):
        if self.fixed:
            self.loaded.wait()
        else:
            time.sleep(0.01)
        self.seen = self.config

    def get_tasks(self):
        return [self.load, self.use]

    def check_invariant(self):
        return self.seen == "loaded"


class SpinOnAClearedFlag(Program):
    flag = False

    def pulse(self):
        self.flag = True
        if not self.fixed:
            self.flag = False

    def spin(self):
        while not self.flag:
            pass

    def get_tasks(self):
        return [self.spin, self.pulse]


class NestedSubmits(Program):
    def parent(self, pool):
        return pool.submit(int).result()

    def run(self):
        # This library's pool would run the child on the waiting worker.
        with concurrent.futures.ThreadPoolExecutor(3 if self.fixed else 2) as pool:
            for future in [pool.submit(self.parent, pool) for _ in range(2)]:
                future.result()

    def get_tasks(self):
        return [self.run]
