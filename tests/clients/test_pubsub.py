"""google-cloud-pubsub's scheduler, which drains `_work_queue`. No client is created."""

import pytest
from harness import TEST_TIMEOUT, BackgroundCall


@pytest.fixture
def scheduler_class(import_library):
    return import_library("google.cloud.pubsub_v1.subscriber.scheduler").ThreadScheduler


def test_shutdown_returns_undispatched_messages(scheduler_class, make_busy_pool, blocker):
    pool, delivered = make_busy_pool(), []
    scheduler = scheduler_class(pool)
    for message in "abc":
        scheduler.schedule(delivered.append, message)
    assert BackgroundCall(scheduler.shutdown).result() == ["a", "b", "c"]
    blocker.release()
    assert pool.await_termination(TEST_TIMEOUT)
    assert delivered == []
    with pytest.warns(RuntimeWarning, match="after executor shutdown"):
        scheduler.schedule(delivered.append, "late")


def test_each_message_is_delivered_or_returned_once(scheduler_class, make_pool):
    scheduler, delivered = scheduler_class(make_pool(4)), []
    for number in range(2000):
        scheduler.schedule(delivered.append, number)
    returned = scheduler.shutdown(await_msg_callbacks=True)
    assert sorted(delivered + returned) == list(range(2000))
