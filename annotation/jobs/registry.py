"""The task registry. A job row stores a task's name, so the task's code can be moved or renamed.

A task's name and keyword parameter names are stored data: changing either requires a data migration.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from django.utils.module_loading import autodiscover_modules

# Short jobs; reports, releases and other long jobs; uploads, for which a person waits; and models.
DEFAULT_QUEUE, BULK_QUEUE, UPLOAD_QUEUE, INFERENCE_QUEUE = QUEUES = ("default", "bulk", "uploads", "inference")


@dataclass(frozen=True)
class Task:
    function: Callable[..., None]
    # One call of `function(study, case_ids)`, in one transaction, may complete many of the study's jobs.
    is_mergeable: bool
    queue: str
    # Called as `on_stop(study, cause, **arguments)` when a job has used its last try.
    on_stop: Callable[..., object] | None


_tasks: dict[str, Task] = {}


def register_task[Function: Callable[..., None]](
    name: str, *, is_mergeable: bool = False, queue: str = DEFAULT_QUEUE, on_stop: Callable[..., object] | None = None
) -> Callable[[Function], Function]:
    """Return a decorator that registers `function(study, **arguments)` as `name`. It must be idempotent."""

    def register(function: Function) -> Function:
        if name in _tasks:
            raise ValueError(f"A task named {name!r} is already registered.")
        _tasks[name] = Task(function, is_mergeable, queue, on_stop)
        return function

    return register


@functools.cache
def import_task_modules() -> None:
    autodiscover_modules("tasks")


def find_task(name: str) -> Task | None:
    """Look up `name`. The first call imports the `tasks` module of each installed app."""
    import_task_modules()
    return _tasks.get(name)


def get_task(name: str) -> Task:
    if task := find_task(name):
        return task
    raise LookupError(f"No task named {name!r} is registered.")
