"""The training loop, for every model, loss and sampler."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from qapref.arrays import bucket_by_length
from qapref.errors import QaprefError
from qapref.models.batching import create_model_inputs
from qapref.models.chunked_forward import forward_in_chunks, predict_outputs
from qapref.models.fitted_model import FittedModel
from qapref.training.checkpoints import Checkpoint
from qapref.training.early_stopping import EarlyStopping, format_best_taus
from qapref.training.eta import EtaReporter
from qapref.training.hyperparameters import Hyperparameters
from qapref.training.optimizer import Optimizer
from qapref.training.partition import Partition
from qapref.training.samplers import Sampler

_CALIBRATION_CLIPS = 256
_INFERENCE_COST = 0.5  # of a dev frame, relative to a training step on a frame


class Trainer:
    """Trains one model of `attributes`, whose labels `sampler` yields in that order. It reseeds torch's generator."""

    def __init__(
        self,
        attributes: list[str],
        sampler: Sampler,
        loss: Callable,
        train: Partition,
        dev: Partition,
        hyperparameters: Hyperparameters,
        seed: int,
    ) -> None:
        self._attributes = attributes
        self._sampler = sampler
        self._loss = loss
        self._hyperparameters = hyperparameters
        self._seed = seed
        self._epoch = 0
        device = hyperparameters.device
        features = hyperparameters.model_spec.features
        self._train_inputs = create_model_inputs(train.features, device, train.augmented_features, features)
        self._dev_inputs = create_model_inputs(dev.features, device, dev.augmented_features, features)
        self._seed_torch_for_epoch(0)
        self._model = model = hyperparameters.build_model(len(attributes))
        if hyperparameters.warm_start_models:
            model.warm_start(hyperparameters.warm_start_models, attributes, seed)
        self._optimizer = Optimizer(model.get_parameter_groups(hyperparameters.learning_rate), model.max_grad_norm)
        self._autocast = partial(torch.autocast, device.type, torch.bfloat16, hyperparameters.uses_bfloat16(model))
        attribute_groups = [[attribute] for attribute in attributes] if model.stops_per_output else [attributes]
        self._stoppers = [EarlyStopping(dev, group, hyperparameters.patience) for group in attribute_groups]
        for stopper in self._stoppers:
            stopper.is_warm_start = bool(hyperparameters.warm_start_models)

    def fit(
        self, progress: Callable[[str], None], log_note: Callable[[str], None], checkpoint_path: Path | None = None
    ) -> list[EarlyStopping]:
        """Train with early stopping, and return the state of each stopper, which holds its best model.

        A run that was killed resumes from `checkpoint_path`, and gives the same result as an uninterrupted one.
        """
        if checkpoint_path and (checkpoint := Checkpoint.read(checkpoint_path)):
            self._restore_checkpoint(checkpoint)
            log_note(f"resuming after epoch {self._epoch}")
        else:
            self._calibrate_model()
        eta_reporter = self._create_eta_reporter(log_note)
        last_checkpoint_time = time.monotonic()
        while self._epoch < self._hyperparameters.epochs:
            active_stoppers = [stopper for stopper in self._stoppers if not stopper.is_stopped]
            if not active_stoppers:
                break
            self._epoch += 1
            output_indices = [index for stopper in active_stoppers for index in self._get_output_indices(stopper)]
            losses = self._train_epoch(output_indices, eta_reporter, progress)
            self._evaluate_epoch_on_dev(active_stoppers, losses.cpu().numpy())
            if checkpoint_path and time.monotonic() - last_checkpoint_time >= self._model.checkpoint_seconds:
                self._create_checkpoint().write(checkpoint_path)
                last_checkpoint_time = time.monotonic()
            progress(f"epoch {self._epoch}, {format_best_taus(self._stoppers)}")
        return self._stoppers

    def _create_eta_reporter(self, log_note: Callable[[str], None]) -> EtaReporter:
        train_frames = self._sampler.clips_per_epoch * self._train_inputs.lengths.mean()
        frames_per_epoch = train_frames + _INFERENCE_COST * self._dev_inputs.lengths.sum()
        epochs_since_best = min(stopper.candidates_since_best for stopper in self._stoppers) if self._epoch else -1
        min_epochs = self._hyperparameters.patience - epochs_since_best
        return EtaReporter(frames_per_epoch, min_epochs, self._hyperparameters.epochs - self._epoch, log_note)

    @torch.no_grad()
    def _calibrate_model(self) -> None:
        """Call `Model.calibrate` on a fixed random sample of the train clips."""
        lengths = self._train_inputs.lengths
        rows = np.random.default_rng(0).permutation(len(lengths))[:_CALIBRATION_CLIPS]
        chunks = bucket_by_length(lengths[rows], self._model.max_frames_per_pass)
        self._model.eval().calibrate(self._train_inputs.get_batch(rows[chunk]) for chunk in chunks)

    def _train_epoch(
        self, output_indices: list[int], eta_reporter: EtaReporter, progress: Callable[[str], None]
    ) -> Tensor:
        """Train only the outputs at `output_indices` for one epoch, and return the mean loss of each."""
        self._seed_torch_for_epoch(self._epoch)
        self._model.train().set_active_outputs(output_indices)
        step_count = len(self._sampler)
        losses = []
        tau_suffix = f", {format_best_taus(self._stoppers)}" if self._epoch > 1 else ""
        for step, batch in enumerate(self._sampler.iter_batches(output_indices)):
            rows = batch.rows.numpy()
            with self._autocast():
                scores = forward_in_chunks(self._model, self._train_inputs, rows)
            loss = batch.compute_mean_losses(self._loss, scores).reshape(-1, len(output_indices)).mean(0)
            loss.sum().backward()
            global_step = (self._epoch - 1) * step_count + step
            rate_factor = self._model.get_learning_rate_factor(global_step, step_count, self._hyperparameters.epochs)
            self._optimizer.step(rate_factor)
            losses.append(loss.detach())
            eta_reporter.record_step(self._train_inputs.lengths[rows].sum())
            progress(f"epoch {self._epoch}, step {step + 1:,} of {step_count:,}{tau_suffix}")
        return torch.stack(losses).mean(0)

    def _evaluate_epoch_on_dev(self, stoppers: list[EarlyStopping], train_losses: np.ndarray) -> None:
        """Score the dev clips, and add the epoch to each of `stoppers`. Raise `QaprefError` if training diverged."""
        outputs_by_stopper = np.split(predict_outputs(self._model, self._dev_inputs), len(stoppers))
        losses_by_stopper = np.split(train_losses, len(stoppers))
        for stopper, outputs, losses in zip(stoppers, outputs_by_stopper, losses_by_stopper, strict=True):
            if not np.isfinite(outputs + losses[:, None]).all():
                raise QaprefError(
                    f"The loss for {', '.join(stopper.attributes)} became NaN or infinite in epoch {self._epoch}. "
                    "Lower `learning_rate`."
                )
            metrics = [{"epoch": self._epoch, "loss": loss} for loss in losses.tolist()]
            stopper.evaluate_candidate(outputs, partial(self._build_fitted_model, stopper), metrics)

    def _get_output_indices(self, stopper: EarlyStopping) -> list[int]:
        return [self._attributes.index(attribute) for attribute in stopper.attributes]

    def _build_fitted_model(self, stopper: EarlyStopping, tensors: dict[str, Tensor] | None = None) -> FittedModel:
        """Return a model of the attributes of `stopper`, with a copy of `tensors` or else of the current weights."""
        tensors = tensors or self._model.get_weights_for_outputs(self._get_output_indices(stopper))
        arrays = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        settings = dict(self._hyperparameters.model_spec.settings)
        return FittedModel(self._hyperparameters.model, settings, stopper.attributes, arrays)

    def _seed_torch_for_epoch(self, epoch: int) -> None:
        """Seed torch from the run's seed and `epoch`, so that a checkpoint need not store its generators' states."""
        seed = int(np.random.SeedSequence([self._seed, epoch]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` spends a millisecond on other devices
        if self._hyperparameters.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _create_checkpoint(self) -> Checkpoint:
        tensors = {"model": self._model.get_trainable_state(), "adam": self._optimizer.state_dict()}
        for index, stopper in enumerate(self._stoppers):
            best_arrays = stopper.best_model.tensors
            tensors[f"best{index}"] = {name: torch.from_numpy(array) for name, array in best_arrays.items()}
            tensors[f"dev{index}"] = {"outputs": torch.from_numpy(stopper.best_outputs)}
        curves = [(stopper.curve, stopper.best_index) for stopper in self._stoppers]
        metadata = {"epoch": self._epoch, "sampler": self._sampler.rng.bit_generator.state, "curves": curves}
        return Checkpoint(tensors, metadata)

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._epoch = checkpoint.metadata["epoch"]
        self._sampler.rng.bit_generator.state = checkpoint.metadata["sampler"]
        self._model.load_trainable_state(checkpoint.tensors["model"])
        self._optimizer.load_state_dict(checkpoint.tensors["adam"])
        for index, stopper in enumerate(self._stoppers):
            stopper.curve, stopper.best_index = checkpoint.metadata["curves"][index]
            best_model = self._build_fitted_model(stopper, checkpoint.tensors[f"best{index}"])
            stopper.set_best_model(best_model, checkpoint.tensors[f"dev{index}"]["outputs"].numpy())
