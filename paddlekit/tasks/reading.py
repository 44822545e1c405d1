"""Reads a folder for the task that is named, or for the one that it suits."""

from paddlekit import tasks
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.folder_data import FolderData
from paddlekit.tasks.spec import TaskSpec
from paddlekit.utils.atomic import PathLike


def read_for_task(
    root: PathLike, task_name: str | None, format: str | None
) -> tuple[TaskSpec, FolderData]:
    if task_name:
        task = tasks.named(task_name)
        return task, task.data.read(root, format)
    found = read_folder(root, None, format)
    return tasks.of_data(found), found
