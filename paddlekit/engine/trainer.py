"""The training loop of one rank."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from paddlekit.engine import memory, rescoring
from paddlekit.engine.averaging import WeightAverage
from paddlekit.engine.best_epoch import BestEpoch
from paddlekit.engine.checkpoint import Checkpoint, TrainState
from paddlekit.engine.compiling import choose_program
from paddlekit.engine.early_stopping import EarlyStopping
from paddlekit.engine.frozen_features import FrozenFeatures
from paddlekit.engine.group import Group
from paddlekit.engine.hooks import Hook, hook_names, users_hooks
from paddlekit.engine.job import Job
from paddlekit.engine.logs.console import ConsoleLog
from paddlekit.engine.logs.history import History
from paddlekit.engine.logs.visual_log import VisualLog
from paddlekit.engine.min_recall import at_recall
from paddlekit.engine.optimizers import ScheduledOptimizer
from paddlekit.engine.quant_aware import MovingRanges
from paddlekit.engine.rebalancing import Rebalancing
from paddlekit.engine.saving import CheckpointWriter
from paddlekit.engine.teaching.choice import teacher_record
from paddlekit.engine.teaching.distillation import with_teacher
from paddlekit.engine.timing.cadence import Cadence, cadence_for_work, in_training_images
from paddlekit.engine.timing.speed import Speed
from paddlekit.engine.timing.timetable import TimeLimit, Timetable
from paddlekit.engine.updates import Loss, Updater
from paddlekit.engine.validation import Validation
from paddlekit.errors import TrainingError, UsageError
from paddlekit.inference.evaluator import Scores, main_score
from paddlekit.io.text.plain import to_plain
from paddlekit.nn.programs import device_of
from paddlekit.parallel.watchdog import STARTUP_SECONDS
from paddlekit.runtime import logging
from paddlekit.runtime.signals import StopSignals
from paddlekit.weights.state import State, load_state, state_of


class Trainer:
    """Takes the steps of a job on one rank. Hooks see it as their `Run`."""

    def __init__(self, job: Job, group: Group, signals: StopSignals) -> None:
        self.model, self.settings, self.progress = job.model, job.settings, job.progress
        self.eval_dataset = job.val_set
        self.rank, self.world_size = group.rank, group.world_size
        self._folder, self.save_dir = job.folder, job.folder.path
        self.steps_per_epoch = job.schedule.steps_per_epoch
        self.interrupted = False
        self._group, self._signals = group, signals
        self._checkpoints = CheckpointWriter(self._folder, self.settings)
        self._best = BestEpoch(job, group, self._checkpoints)
        self._stop_requested = False
        self._saved_position = self.progress.position
        self._scores: Scores | None = None

        model, settings = self.model, self.settings
        self._loader = model.build_train_data_loader(
            job.train_set,
            settings.train_batch_size,
            seed=settings.seed or 0,
            rank=self.rank,
            world_size=self.world_size,
            settings=settings,
        )
        program, self._validating = model.build_program(compile=False)
        optimizer = ScheduledOptimizer(model.net, settings, job.schedule)
        self.optimizer = optimizer.inner
        loss: Loss = model.loss
        if job.teacher is not None:
            loss = with_teacher(model, job.teacher, job.train_set, settings)
        self._teacher_record = job.teacher and teacher_record(job.teacher)
        self._updater = Updater(program, loss, optimizer, settings, group)
        self._average = WeightAverage(model.net, settings.ema_decay) if settings.use_ema else None
        self._features = FrozenFeatures(model.net, self._loader, job.features)
        in_step = settings.train_batch_size * settings.accumulate_steps // self.world_size
        self._speed = Speed(self._features, in_step, len(job.val_set or ()) // self.world_size)
        times = settings, self.progress, self.steps_per_epoch, self._speed, self._cadence()
        self._timetable = (
            TimeLimit(*times, group, job.started, job.refit_share)
            if settings.time_limit
            else Timetable(*times)
        )
        self.total_steps = self._timetable.total_steps
        self._hooks = self._make_hooks(job.started)
        self._is_resumed, self._is_refitted = job.resumed is not None, bool(job.refit_share)
        if job.resumed is not None:
            self._resume(job.resumed.checkpoint)

    def request_stop(self) -> None:
        self._stop_requested = True

    def run(self) -> Checkpoint:
        """Train to the end, or until stopped. Returns the last state, which the network holds."""
        self._group.watchdog.tick(STARTUP_SECONDS)
        with memory.before_learning(self.settings, self._group):
            self._validating = choose_program(
                self.model, self.settings, self._updater, self._loader
            )
            if memory.tries_largest_batch(device_of(self.model.net)):
                memory.try_largest_batch(self._updater, self._loader)
        if self._is_resumed and self.eval_dataset is not None:
            self._score_best_again()
        with contextlib.ExitStack() as cleanup:
            if not self._is_refitted:  # whose last stretch needs the features again
                cleanup.callback(self._features.close)
            cleanup.callback(self._loader.close)
            for hook in self._hooks.values():
                hook.before_train(self)
                cleanup.callback(self._end_hook, hook)
            self._hook_states()  # a state that can't be stored fails now, not an epoch later
            self._group.meet_after_startup()
            while not self._should_stop() and not self._timetable.is_over:
                with self._features.kept(training=True):
                    self._train_epoch()
                if not self._should_stop():
                    self._end_epoch()
            if self.interrupted and self._group.is_main:
                logging.info("Stopping, once the run is saved. A second Ctrl-C stops it unsaved.")
            self._save_step()
            self._group.watchdog.tick()
        if self._group.is_main:
            self._checkpoints.finish(is_over=not self.interrupted)
        self._updater.clear_gradients()
        last = self._checkpoint()
        load_state(self.model.net, last.weights, "The trained network")
        return last

    def _cadence(self) -> Cadence:
        settings = self.settings
        if settings.save_interval_epochs != "auto":
            return Cadence(settings.num_epochs, settings.save_interval_epochs)
        if settings.time_limit:  # The clock then decides which of the epochs are scored.
            return Cadence(settings.num_epochs, 1)
        in_val = 0.0
        if (val_set := self.eval_dataset) is not None:
            scoring = self.model.arrange_transforms(val_set.transforms, "eval")
            tile = self.model.card.recipe.get("tile")
            in_val = in_training_images(val_set, scoring, self._loader, tile)
        sizes = len(self._loader.dataset), in_val, self._features.kept_views
        return cadence_for_work(settings.num_epochs, *sizes, settings.early_stop)

    def _make_hooks(self, started: float) -> dict[str, Hook]:
        settings = self.settings
        hooks: list[Hook] = [ConsoleLog(self._timetable, self._speed, started), History()]
        if settings.use_vdl:
            hooks.append(VisualLog(self._features))
        if self.model.card.is_quant_aware:
            hooks.append(MovingRanges())
        if settings.rebalance:
            hooks.append(Rebalancing(self._loader.dataset))
        if settings.early_stop:
            hooks.append(EarlyStopping(settings.early_stop_patience, settings.early_stop_threshold))
        hooks = [*users_hooks(settings), *hooks]
        named = zip(hook_names(hooks), hooks, strict=True)
        return {name: hook for name, hook in named if self._group.is_main or hook.every_rank}

    def _call(self, event: str, *arguments: object) -> None:
        for hook in self._hooks.values():
            getattr(hook, event)(self, *arguments)

    def _end_hook(self, hook: Hook) -> None:
        try:
            hook.after_train(self)
        except OSError as error:  # a full disk here must not hide the error that ended the run
            logging.warning(f"{type(hook).__name__} could not finish writing: {error}")

    def _should_stop(self) -> bool:
        """Whether any rank was asked to stop. All ranks must call this together."""
        signalled, asked = self._group.total([bool(self._signals.received), self._stop_requested])
        self.interrupted = bool(signalled)
        return bool(signalled or asked)

    def _train_epoch(self) -> None:
        progress, settings, timetable = self.progress, self.settings, self._timetable
        start = progress.step_in_epoch * settings.accumulate_steps
        loaded = self._loader.batches(progress.epoch, start, timetable.scheduled_epoch)
        self._speed.restart_lap()
        with contextlib.closing(loaded):
            while not timetable.is_out_of_time and (
                batches := list(itertools.islice(loaded, settings.accumulate_steps))
            ):
                # One rank alone can still start again after its first step has failed.
                is_first = progress.step == 0 and self.world_size == 1
                guard = memory.before_learning(settings, self._group)
                with guard if is_first else contextlib.nullcontext():
                    values = self._updater.update(batches, progress.step, timetable.scheduled_step)
                if values is not None and self._average:
                    self._average.update(progress.step)
                progress.step += 1
                progress.step_in_epoch += 1
                self._scores = None
                self._speed.end_step()
                timetable.after_step()
                self.total_steps = timetable.total_steps
                if values is not None:
                    progress.updates_in_epoch += 1
                    self._call("after_step", values)
                if self._should_stop():
                    return
                if (
                    settings.save_interval_steps
                    and not progress.step % settings.save_interval_steps
                ):
                    self._save_step()

    def _end_epoch(self) -> None:
        progress = self.progress
        epoch = progress.epoch + 1
        is_whole = progress.step_in_epoch == self.steps_per_epoch or epoch == 1
        if is_whole and not progress.updates_in_epoch and self._updater.loss_scale == 1:
            raise TrainingError(
                f"Every update of epoch {epoch} was skipped as not finite. Lower learning_rate, "
                "or check the images named above and the transforms."
            )
        hooks = self._hooks.values()
        is_watched = any(isinstance(h, Rebalancing) and h.needs_scores(self) for h in hooks)
        is_due = self._timetable.is_due_for_scoring(epoch, is_watched)
        with self._speed.scoring_and_saving() if is_due else contextlib.nullcontext():
            self._close_epoch(epoch, is_due)

    def _close_epoch(self, epoch: int, is_due: bool) -> None:
        progress = self.progress
        try:
            self._scores = self._evaluate() if is_due else None
        except Exception:
            self._save_step()  # so that a faulty evaluation does not cost the epoch
            raise
        if self.interrupted:
            return
        progress.epoch, progress.step_in_epoch, progress.updates_in_epoch = epoch, 0, 0
        is_best = False
        if self._scores:
            is_best = self._best.takes_the_lead(self._scores, epoch)
            with self._scored_weights():
                self._call("after_evaluation", *self._scores)
        self._call("after_epoch")
        if self._should_stop() or is_due or self._timetable.cadence.is_saved_unscored(epoch):
            self._save(f"epoch_{epoch}", as_best=is_best)

    def _score_best_again(self) -> None:
        """Score a resumed run's best_model again, since its val data may have changed."""
        group, progress, earlier = self._group, self.progress, self.progress.best_score
        if earlier is None:
            return
        group.meet_after_startup()
        best, stored = rescoring.read_best(self._folder, group)
        scores = self._evaluate_weights(best.weights) if best else None
        if self.interrupted:
            return
        group.watchdog.tick(STARTUP_SECONDS)
        self._best.restate(scores, best.card.completed_epochs if best else 0)
        if best and scores:
            name, score = main_score(self.model.decoder_class, scores[0])
            if group.is_main and f"{score:.4f}" != f"{earlier:.4f}":
                logging.warning(
                    f"best_model scored {name}={earlier:.4f}, and scores {score:.4f} on this run's "
                    "val data. Later epochs are compared with that."
                )
            card = self.model.card
            is_same_val = rescoring.is_same_val(best.card, stored, card, scores[1])
            if is_same_val and rescoring.agree(score, earlier):
                return
            if group.is_main:
                self._checkpoints.replace_best(
                    rescoring.rescored(best, card, name, scores[1], score)
                )
        self._best.forget_the_others()
        self._offer_resumed_weights()
        for hook in self._hooks.values():
            if isinstance(hook, EarlyStopping):
                hook.start_again(progress.best_score)
        group.watchdog.tick(STARTUP_SECONDS)

    def _offer_resumed_weights(self) -> None:
        """Let the resumed epoch compete. It lost on the old val data, and may win on the new."""
        progress = self.progress
        if progress.step_in_epoch or progress.epoch in (0, progress.best_epoch):
            return
        self._scores = self._evaluate()
        is_best = self._scores and self._best.takes_the_lead(self._scores, progress.epoch)
        if is_best and self._group.is_main:
            self._checkpoints.replace_best(self._checkpoint())

    def _evaluate_weights(self, weights: State) -> Scores | None:
        """Score other weights, and leave the network and its card as they were."""
        net, card = self.model.net, self.model.card
        own, thresholds = state_of(net), (card.score_threshold, card.class_thresholds)
        try:
            load_state(net, weights, "best_model")
            return self._evaluate_network()
        finally:
            load_state(net, own, "The resumed network")
            card.score_threshold, card.class_thresholds = thresholds

    @contextlib.contextmanager
    def _scored_weights(self) -> Iterator[None]:
        with self._average.applied() if self._average else contextlib.nullcontext():
            yield

    def _evaluate(self) -> Scores | None:
        with self._scored_weights():
            return self._evaluate_network()

    def _evaluate_network(self) -> Scores | None:
        """Each rank scores its share with rank 0's BatchNorm statistics. None if interrupted."""
        dataset, group = self.eval_dataset, self._group
        if dataset is None:
            return None
        model, program = self.model, self._validating
        # Thresholds are chosen afresh, since the last epoch's suit other weights.
        card = model.card.without_thresholds()
        pipeline = Validation(model.decoder_class(card), program.run, model=model, program=program)
        batch_size, scored = self.settings.train_batch_size // self.world_size, []
        tensors = self.model.net.state_dict().values()
        group.copy_from_main([tensor for tensor in tensors if tensor.stop_gradient])
        with self._features.kept(training=False):
            for rows in pipeline.score(dataset, batch_size, self.rank, self.world_size):
                scored += rows
                group.watchdog.tick()
                if self._signals.received:
                    break
        self._should_stop()
        if self.interrupted:
            return None
        (loss,) = group.total([sum(pipeline.losses) / len(dataset)])
        scored = [row for share in group.gather(scored) for row in share]
        metrics, details = pipeline.summarise(dataset, scored)
        if recall := self.settings.min_recall:
            metrics, details = at_recall(pipeline, dataset, scored, (metrics, details), recall)
        model.card.operating_point = {"min_recall": recall} if recall else {}
        model.card.score_threshold = details.get("score_threshold")
        model.card.class_thresholds = details.get("class_thresholds")
        metrics = {name: value for name, value in metrics.items() if np.ndim(value) == 0}
        return metrics, {**details, "loss": loss}

    def _save_step(self) -> None:
        if self.progress.position != self._saved_position:
            self._save(f"step_{self.progress.step}")

    def _save(self, name: str, as_best: bool = False) -> None:
        self._saved_position = self.progress.position
        if self._group.is_main:
            is_last = self._timetable.is_over or self.interrupted
            tick = self._group.watchdog.tick
            self._checkpoints.write(self._checkpoint(), name, as_best, tick, is_last)

    def _checkpoint(self) -> Checkpoint:
        metrics, details = self._scores or ({}, None)
        card = dataclasses.replace(
            self.model.card,
            completed_epochs=self.progress.epoch,
            eval_metrics=dict([main_score(self.model.decoder_class, metrics)] if metrics else []),
        )
        weights = trained = state_of(self.model.net)
        optimizer = self._updater.optimizer.state_dict() if self.settings.save_optimizer else None
        if self._average:
            weights = {**trained, **self._average.state_dict()}
            optimizer = optimizer and {**optimizer, "trained_weights": trained}
        state = TrainState(
            copy.copy(self.progress),
            len(self._loader.dataset),
            self.steps_per_epoch,
            to_plain({**self.settings.to_record(), "teacher": self._teacher_record}),
            self._updater.state_dict(),
            self._hook_states(),
        )
        return Checkpoint(card, weights, optimizer, state, details)

    def _hook_states(self) -> dict[str, object]:
        states = {}
        for name, hook in self._hooks.items():
            try:
                states[name] = to_plain(hook.state_dict())
            except TypeError as error:
                raise UsageError(f"{name}.state_dict() must give plain data: {error}.") from error
        return states

    def _resume(self, checkpoint: Checkpoint) -> None:
        """Restore the optimizer and the hooks. The network already holds the stored weights."""
        if checkpoint.optimizer is not None:
            self._updater.optimizer.load_state_dict(checkpoint.optimizer)
            if trained := checkpoint.optimizer.get("trained_weights"):
                load_state(self.model.net, trained, "model.pdopt")
            checkpoint.optimizer = None  # This frees its arrays.
        if checkpoint.state is not None:
            self._updater.load_state_dict(checkpoint.state.updater)
            for name, hook in self._hooks.items():
                if name in checkpoint.state.hooks:
                    hook.load_state_dict(checkpoint.state.hooks[name])
