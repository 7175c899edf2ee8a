"""The functions of the pool that the checker cannot run, so that only tests check them."""

from fnmatch import fnmatchcase

# Patterns of "module:function" for the code that the scheduler cannot run.
UNSCHEDULABLE = {
    "the scheduler replaces it": ["base._platform:*", "base._registry:*", "base._thread_start:*"],
    "the checker's own access to the pool": ["_introspection:*"],
    "import": ["base._descriptors:__init__", "*:allows_reentry", "*:calls_rejection_policy"],
    "fork": [
        "_fork:*",
        "*:*_fork*",
        "queues._binding:rebind",
        "*:remove_inherited_*",
        "*:forget_other_threads",
    ],
    "interpreter exit": ["executor._exit_hook:*", "*:*_for_exit"],
    "garbage collection": ["*:__del__", "task._error_log:*"],
    "third-party libraries": ["exporters.*", "task._submit_patches:*"],
    "the machine's cores and real time": ["features._sizing:*", "*:recommend_size"],
}


def is_unschedulable(module, function_name):
    """`function_name` is that of a top-level function or of a method, without its class."""
    name = f"{module}:{function_name}"
    return any(fnmatchcase(name, pattern) for patterns in UNSCHEDULABLE.values() for pattern in patterns)
