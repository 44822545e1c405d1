"""Reads a folder for the task that is named, or for the one that it suits."""

from paddlekit import tasks
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.annotations import allowing_unlisted
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.ignoring import Ignore, names_in, with_ignored
from paddlekit.io.atomic import PathLike
from paddlekit.tasks.spec import TaskSpec


def read_for_task(
    root: PathLike, task_name: str | None, format: str | None, ignore: Ignore = None
) -> tuple[TaskSpec, FolderData]:
    task = tasks.named(task_name) if task_name else None
    with allowing_unlisted(names_in(ignore)):
        found = task.data.read(root, format) if task else read_folder(root, None, format)
    found = with_ignored(found, ignore)
    return task or tasks.of_data(found), found
