"""The two ends of the resolver: the request that goes in, and the job that comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine.checkpoint import Progress
from paddlekit.engine.run_folder import RunFolder
from paddlekit.engine.schedules import Schedule
from paddlekit.engine.start import ResumedRun, Start
from paddlekit.engine.teaching.teacher import Teacher
from paddlekit.engine.trainable import Trainable
from paddlekit.inference.evaluator import Details
from paddlekit.nn.feature_cache import FeatureCache
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import clock

Beats = Callable[[Details, Details, str, int], bool]
"""Whether one evaluation, the best of so many, leads another in a metric by more than chance."""


@dataclass(frozen=True)
class Request:
    """A wish to train a model on datasets. Every way of training makes one of these."""

    model: Trainable
    train_set: Dataset
    val_set: Dataset | None
    start: Start
    features: FeatureCache | None = None
    """What the model's frozen layers have already given for some of the training images."""
    beats: Beats | None = None
    """With it, best_model is the newest epoch that no earlier one beats, and not the highest."""
    refit_share: float = 0.0
    """The share of the work that is left for a last stretch with the val images, if one follows."""
    keeps_checkpoints: bool = True
    """False if the caller wants only the trained model, and throws the run's folder away."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """A run with every decision made. It can run here, or be pickled for other processes."""

    model: Trainable
    """It holds the weights that the run begins with."""
    settings: TrainSettings
    train_set: Dataset
    val_set: Dataset | None
    folder: RunFolder
    devices: list[str]
    progress: Progress
    """Where the run stands. The trainer advances it."""
    resumed: ResumedRun | None
    teacher: Teacher | None
    features: FeatureCache | None = None
    beats: Beats | None = None
    refit_share: float = 0.0
    users_options: frozenset[str] = frozenset()
    """The names of the settings that the user chose."""
    started: float = field(default_factory=clock.started)

    @property
    def schedule(self) -> Schedule:
        return Schedule.fitted(self.settings, len(self.train_set))
