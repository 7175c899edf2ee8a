"""A workload for one task group, whose tasks may submit to it or open groups of their own."""

from __future__ import annotations

import concurrent.futures as cf
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import verified_pool as vp
from verified_pool.specs import EventType, task_properties
from verified_pool.specs.task_properties import BYSTANDER, CHILD_ID_OFFSET, OWNER, TaskEvent

from .. import engine
from ..harness.execution_context import InjectedError
from .base import WorkloadContext
from .task_api import TASK_SECONDS, TaskApiWorkload, TaskDriver

_OUTER_GROUP = -1  # a nested group has the id of the task that opens it


@dataclass(frozen=True)
class GroupWorkload(TaskApiWorkload):
    """A task has a body of `TaskDriver.run_body`, "spawns" a child or "spawns-late", or "nests" a group.

    The block "returns", is "slow", "raises" or "cancels". The additional concurrent calls are "cancel_group",
    "submit" to the group, "interrupt_owner", and "ctrl-c".
    """

    feature = "groups"
    liveness_property = task_properties.group_tasks_stop_before_exit

    tasks: tuple[str, ...]
    child: str = "quick"
    block: str = "returns"
    timeout: int | None = None
    key: int | None = None
    is_on_worker: bool = False  # whether a task of the pool runs the block
    has_bystander: bool = False

    def execute(self, context: WorkloadContext) -> None:
        driver = TaskDriver(self, context)
        pool = driver.pool
        group = (pool if self.key is None else pool.with_options(key=self.key)).create_task_group(
            self.timeout
        )

        def submit_task(target: vp.TaskGroup, task: int, kind: str, *, raises: bool = True) -> None:
            driver.submit_task(target, task, partial(run_task, task, kind), raises=raises)

        def run_task(task: int, kind: str) -> str:
            if kind == "spawns-late":
                engine.sleep(TASK_SECONDS)
            if kind.startswith("spawns"):
                submit_task(group, task + CHILD_ID_OFFSET, self.child, raises=False)
            elif kind == "nests":
                try:
                    with pool.create_task_group() as nested:
                        submit_task(nested, task + CHILD_ID_OFFSET, self.child, raises=False)
                except vp.RejectedExecutionError:  # a shutdown cancelled the child
                    pass
                finally:
                    context.record(TaskEvent.GROUP_EXIT, task)
            return driver.run_body(task, kind)

        def run_block() -> None:
            with driver.allow_ctrl_c(), group:
                for task, kind in enumerate(self.tasks):
                    submit_task(group, task, kind)
                if self.block == "slow":
                    engine.sleep(TASK_SECONDS)
                if self.block == "raises":
                    raise context.create_error(_OUTER_GROUP)
                if self.block == "cancels":
                    cancel_group()

        def run_owner() -> str:
            context.record(TaskEvent.GROUP_ENTER)
            context.record(TaskEvent.GROUP_EXIT, _OUTER_GROUP, _describe_exit(run_block))
            return "owns the group"

        def start_owner() -> None:
            if self.has_bystander:
                driver.submit_task(pool, BYSTANDER, partial(driver.run_body, BYSTANDER, "sleeps"))
            if self.is_on_worker:
                driver.submit_task(pool, OWNER, run_owner)
                cf.wait([driver.futures[OWNER]] if OWNER in driver.futures else [])
            else:
                run_owner()

        def cancel_group() -> None:
            context.record(EventType.CANCEL_CALL)
            group.cancel()
            context.record(TaskEvent.GROUP_CANCEL)

        def interrupt_owner() -> None:
            if (owner := driver.wait_for_future(OWNER)) is not None and owner.interrupt():
                context.record(TaskEvent.GROUP_CANCEL)

        def submit_from_outside() -> None:
            driver.wait_for_future(0)
            submit_task(group, len(self.tasks), self.child, raises=False)

        driver.run_callers(
            start_owner,
            cancel_group=cancel_group,
            interrupt_owner=interrupt_owner,
            submit=submit_from_outside,
        )
        driver.finish()


def _describe_exit(run_block: Callable[[], None]) -> tuple[str, tuple[object, ...]]:
    try:
        run_block()
    except engine.InjectedInterrupt:
        return "Ctrl-C", ()
    except vp.TaskTimeoutError:
        return "timeout", ()
    except (vp.Interrupted, vp.RejectedExecutionError) as error:
        return type(error).__name__, ()
    except Exception as error:
        if not hasattr(error, "exceptions"):
            raise
        return "errors", tuple(_list_error_ids(error))
    return "returns", ()


def _list_error_ids(error: BaseException) -> list[object]:
    """Return the argument of each injected error in an exception group. Raises an unexpected one."""
    if hasattr(error, "exceptions"):
        return [error_id for member in error.exceptions for error_id in _list_error_ids(member)]
    if isinstance(error, vp.RejectedExecutionError | vp.Interrupted):
        return []
    if not isinstance(error, InjectedError):
        raise error
    return [error.args[0]]
