"""`submit_prioritized` on a user-defined queue."""

from harness import TEST_TIMEOUT, LifoTaskQueue


class DelayingTaskQueue(LifoTaskQueue):
    def ready_in(self):
        return 0 if self.tasks else None


def test_custom_delay_queue_receives_priority(make_busy_pool, blocker):
    queue = DelayingTaskQueue()
    future = make_busy_pool(queue=queue).submit_prioritized(3, int)
    assert [task.priority for task in queue.tasks] == [3]
    blocker.release()
    assert future.result(TEST_TIMEOUT) == 0
