"""A KeyboardInterrupt anywhere in a public call leaves the pool consistent and the call repeatable."""

import concurrent.futures as cf
import math
from contextlib import suppress

import pytest
from harness import (
    LONG_TIMEOUT,
    POLICIES,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BackgroundCall,
    raise_error,
    wait_until,
)
from injection import QUEUES, InjectionPoint, PoolFixture, for_each_injection_point
from verified_pool import (
    ArrayBlockingQueue,
    BlockPolicy,
    DelayQueue,
    Future,
    LinkedBlockingDeque,
    PriorityBlockingQueue,
    SynchronousQueue,
    ThreadPoolExecutor,
    sleep,
)


def interrupt_at_every_point(make_fixture, call, *, waits=False, repeat=True):
    def run_case(point):
        fixture = make_fixture()
        point.run_with_keyboard_interrupt(lambda: call(fixture), fixture.blocker.release if waits else None)
        if repeat:
            if waits:
                fixture.blocker.release()
            call(fixture)
        fixture.assert_consistent()

    for_each_injection_point(run_case)


@pytest.mark.parametrize("queue", QUEUES)
@pytest.mark.parametrize("initial_state", ["new", "idle", "busy"])
def test_submit(initial_state, queue):
    # Not repeated, because a second submit would repair an inconsistency left by the first.
    interrupt_at_every_point(lambda: PoolFixture(initial_state, queue), PoolFixture.submit, repeat=False)


@pytest.mark.parametrize("queue", ["array", "priority", "synchronous", "custom"])
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_submit_to_full_pool(policy, queue):
    waits = isinstance(policy, BlockPolicy)
    interrupt_at_every_point(
        lambda: PoolFixture("full", queue, rejection_policy=policy), PoolFixture.submit, waits=waits
    )


def test_submit_that_starts_non_core_worker():
    def make_fixture():
        fixture = PoolFixture("full", "array", core_workers=2)
        fixture.pool.resize(max_workers=3)
        return fixture

    interrupt_at_every_point(make_fixture, PoolFixture.submit)


def exit_with_block(fixture):
    with fixture.pool:
        pass


CALLS = {
    "execute": lambda fixture: fixture.pool.execute(fixture.create_task()),
    "shutdown": lambda fixture: fixture.pool.shutdown(wait=False),
    "cancel_futures": lambda fixture: fixture.pool.shutdown(wait=False, cancel_futures=True),
    "shutdown_now": lambda fixture: fixture.pool.shutdown_now(),
    "grow": lambda fixture: fixture.pool.resize(max_workers=3),
    "shrink": lambda fixture: fixture.pool.resize(max_workers=1),
    "keep_alive": lambda fixture: setattr(fixture.pool, "keep_alive", SHORT_TIMEOUT),
    "allow_core_timeout": lambda fixture: setattr(fixture.pool, "allow_core_timeout", True),
    "prestart": lambda fixture: fixture.pool.prestart_core_workers(),
    "inspection": lambda fixture: (
        fixture.pool.stats(),
        repr(fixture.pool),
        fixture.pool.await_termination(0),
    ),
    "monitoring": lambda fixture: (
        fixture.pool.start_timing(),
        fixture.pool.timings(),
        fixture.pool.running_tasks(),
    ),
}
WAITING_CALLS = {
    "shutdown and wait": lambda fixture: fixture.pool.shutdown(),
    "with": exit_with_block,
    "map": lambda fixture: list(fixture.pool.map(lambda task: task(), [fixture.create_task()], buffersize=1)),
    "imap": lambda fixture: list(fixture.pool.imap(lambda task: task(), [fixture.create_task()])),
    "stop": lambda fixture: fixture.pool.stop(LONG_TIMEOUT),
    "invoke_all": lambda fixture: fixture.pool.invoke_all([fixture.create_task()]),
    "invoke_any": lambda fixture: fixture.pool.invoke_any([fixture.create_task()]),
}


@pytest.mark.parametrize("initial_state", ["new", "idle", "busy"])
@pytest.mark.parametrize("name", CALLS | WAITING_CALLS)
def test_pool_methods(name, initial_state):
    interrupt_at_every_point(
        lambda: PoolFixture(initial_state), (CALLS | WAITING_CALLS)[name], waits=name in WAITING_CALLS
    )


@pytest.mark.parametrize("initial_state", ["idle", "busy"])
@pytest.mark.parametrize("name", ["shutdown", "shutdown_now", "grow", "shrink"])
def test_unrepeated_call_leaves_pool_consistent(name, initial_state):
    interrupt_at_every_point(lambda: PoolFixture(initial_state, "priority"), CALLS[name], repeat=False)


def set_exception(fixture):
    with suppress(cf.InvalidStateError):
        fixture.queued[0].set_exception(ValueError())


COMPLETIONS = {
    "cancel": lambda fixture: fixture.queued[0].cancel(),
    "remove": lambda fixture: fixture.pool.remove(fixture.queued[0]),
    "discard_oldest": lambda fixture: fixture.pool.discard_oldest(),
    "set_exception": set_exception,
    "shutdown_now": CALLS["shutdown_now"],
}


@pytest.mark.parametrize("queue", ["default", "priority", "custom"])
@pytest.mark.parametrize("name", COMPLETIONS)
def test_completing_queued_task_wakes_its_waiters(name, queue):
    def make_fixture():
        fixture = PoolFixture("busy", queue)
        fixture.add_waiters(fixture.queued[0])
        return fixture

    interrupt_at_every_point(make_fixture, COMPLETIONS[name], repeat=False)


@pytest.mark.parametrize("shut_down", [False, True], ids=["running", "shut down"])
@pytest.mark.parametrize("name", COMPLETIONS)
def test_removing_last_delayed_task_wakes_idle_workers(name, shut_down):
    def make_fixture():
        fixture = PoolFixture("idle", "delay")
        fixture.queued = [fixture.pool.submit_delayed(LONG_TIMEOUT, int)]
        if shut_down:
            fixture.pool.shutdown(wait=False)
        wait_until(lambda: len(fixture.pool._core.idle) == 2, "both workers to become idle")
        return fixture

    interrupt_at_every_point(make_fixture, COMPLETIONS[name])


def test_future_run():
    def run_case(point):
        fixture = PoolFixture("busy")
        future = fixture.add_waiters(fixture.queued[0])
        point.run_with_keyboard_interrupt(future.run)
        if future.done() and isinstance(future.exception(), KeyboardInterrupt):
            fixture.futures.clear()  # equivalent to an interrupt inside the task, which fails it
        fixture.assert_consistent()

    for_each_injection_point(run_case)


WAITS = {
    "result": lambda future: future.result(),
    "exception": lambda future: future.exception(LONG_TIMEOUT),
    "wait": lambda future: cf.wait([future]),
    "as_completed": lambda future: list(cf.as_completed([future])),
    "add_done_callback": lambda future: future.add_done_callback(id),
    "interrupt": Future.interrupt,
    "inspection": lambda future: (future.done(), future.running(), future.cancelled(), repr(future)),
}


@pytest.mark.parametrize("task_state", ["running", "queued"])
@pytest.mark.parametrize("name", WAITS)
def test_future_methods(name, task_state):
    interrupt_at_every_point(
        lambda: PoolFixture("busy"), lambda fixture: WAITS[name](getattr(fixture, task_state)[0]), waits=True
    )


def test_constructor():
    def run_case(point):
        pools = []
        point.run_with_keyboard_interrupt(
            lambda: pools.append(ThreadPoolExecutor(1, queue=ArrayBlockingQueue(1)))
        )
        with pools[0] if pools else ThreadPoolExecutor(1) as pool:
            assert pool.submit(abs, -1).result(TEST_TIMEOUT) == 1

    for_each_injection_point(run_case)


def test_sleep():
    for_each_injection_point(lambda point: point.run_with_keyboard_interrupt(lambda: sleep(0)))


def test_keyboard_interrupt_in_exit_stops_tasks(make_pool):
    pool = make_pool(1)
    running, queued = pool.submit(sleep, LONG_TIMEOUT), pool.submit(int)
    with pytest.raises(KeyboardInterrupt):
        InjectionPoint(math.inf).run(
            lambda: pool.__exit__(None, None, None), None, lambda: raise_error(KeyboardInterrupt())
        )
    assert (running.done(), queued.cancelled(), pool.is_terminated()) == (True, True, True)


QUEUE_CALLS = {
    "poll": lambda queue: queue.poll(),
    "take": lambda queue: queue.take(),
    "remove": lambda queue: queue.remove(2),
    "drain": lambda queue: queue.drain(),
    "clear": lambda queue: queue.clear(),
    "capacity": lambda queue: setattr(queue, "capacity", 3),
    "inspection": lambda queue: (queue.peek(), list(queue), repr(queue), queue.remaining_capacity()),
}
BOUNDED_QUEUES = {
    "array": lambda: ArrayBlockingQueue(2),
    "priority": lambda: PriorityBlockingQueue(capacity=2),
    "delay": lambda: DelayQueue(capacity=2),
}


@pytest.mark.parametrize("queue_type", BOUNDED_QUEUES)
@pytest.mark.parametrize("name", QUEUE_CALLS)
def test_full_queue_methods_lose_no_producer_wakeup(name, queue_type):
    def run_case(point):
        queue = BOUNDED_QUEUES[queue_type]()
        queue.put(1)
        queue.put(2)
        producer = BackgroundCall(queue.put, 3).wait_until_blocked()
        point.run_with_keyboard_interrupt(lambda: QUEUE_CALLS[name](queue))
        if not queue.remaining_capacity() and 3 not in list(queue):
            BackgroundCall(queue.poll).result()
        producer.result()
        remaining = BackgroundCall(queue.drain).result()
        assert remaining == sorted(set(remaining))

    for_each_injection_point(run_case)


@pytest.mark.parametrize(
    ("queue_type", "put"),
    [
        *((queue_type, "put") for queue_type in BOUNDED_QUEUES.values()),
        (SynchronousQueue, "put"),
        (LinkedBlockingDeque, "put_first"),
    ],
    ids=[*BOUNDED_QUEUES, "synchronous", "deque"],
)
def test_interrupted_put_delivers_at_most_once(queue_type, put):
    def run_case(point):
        queue = queue_type()
        consumer = BackgroundCall(queue.take).wait_until_blocked()
        point.run_with_keyboard_interrupt(lambda: getattr(queue, put)(1))
        BackgroundCall(lambda: queue.offer(2) if not len(queue) else None).result()
        taken = [consumer.result(), *BackgroundCall(queue.drain).result()]
        assert sorted(taken) in ([1], [2], [1, 2])

    for_each_injection_point(run_case)


@pytest.mark.parametrize(
    "queue_type", [*BOUNDED_QUEUES.values(), SynchronousQueue], ids=[*BOUNDED_QUEUES, "synchronous"]
)
@pytest.mark.parametrize("wait", ["take", "put"])
def test_interrupted_wait_leaves_wait_queue(queue_type, wait):
    def run_case(point):
        queue = queue_type()
        items = list(range(1, queue.capacity + 1)) if wait == "put" else []
        for item in items:
            queue.put(item)
        point.run_with_keyboard_interrupt(
            lambda: queue.offer(8, 0.0002) if wait == "put" else queue.poll(0.0002)
        )
        if wait == "put":
            producer = BackgroundCall(queue.put, 9).wait_until_blocked()
            assert BackgroundCall(lambda: [queue.take() for _ in [*items, 9]]).result() == [*items, 9]
            producer.result()
        else:
            consumer = BackgroundCall(queue.take).wait_until_blocked()
            BackgroundCall(queue.put, 9).result()
            assert consumer.result() == 9

    for_each_injection_point(run_case)
