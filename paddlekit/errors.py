"""The exceptions that paddlekit raises. Each message names the cause and the cure."""

from collections.abc import Mapping


class PaddlekitError(Exception):
    """Base of all the others. The command line prints these as one line."""


class UsageError(PaddlekitError, ValueError):
    """An argument is wrong."""


class UnknownArgumentError(UsageError, TypeError):
    """This model has no such argument."""


class DataError(PaddlekitError, ValueError):
    """An image, list or dataset folder can't be used."""


class ModelError(PaddlekitError):
    """A model folder or weights file can't be used."""


class DownloadError(ModelError):
    """A file could not be fetched. What had arrived is kept, for the next try."""


class TrainingError(PaddlekitError):
    """Training could not go on. Checkpoints already written are whole."""


class ExportError(PaddlekitError):
    """An export failed or gave other numbers than the network. Nothing was written."""


class RequirementError(PaddlekitError):
    """An evaluation did not meet what was required of it. The command line exits with 1."""

    def __init__(self, message: str, evaluation: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.evaluation = evaluation or {}
        """What `evaluate` would have returned."""


class MissingDependencyError(PaddlekitError, ImportError):
    """This call needs an extra that is not installed."""


class FileInUseError(PaddlekitError, PermissionError):
    """Another program holds a file that had to be replaced. The old one is whole."""


class OutOfMemoryError(PaddlekitError, MemoryError):
    """The work does not fit in the device's memory. The model itself is sound."""


class DiskFullError(PaddlekitError, OSError):
    """A file could not be written for lack of room. Nothing cut short was kept."""
