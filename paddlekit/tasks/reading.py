"""Reads a folder for the task that is named, or for the one that it suits."""

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import Ignore, names_in, with_ignored
from paddlekit.runtime.names import Folders
from paddlekit.tasks.spec import TaskSpec


def read_for_task(
    root: Folders,
    task_name: str | None,
    format: str | None,
    ignore: Ignore = None,
    context: ReadContext | None = None,
) -> tuple[TaskSpec, FolderData]:
    task, context = tasks.named(task_name) if task_name else None, context or ReadContext()
    context.unlisted = names_in(ignore)
    context = task.data.informed(context) if task else context
    found = read_folder(root, task.data.kind if task else None, format, context)
    found = with_ignored(task.data.adapted(found) if task else found, ignore)
    return task or tasks.of_data(found), found
