"""The training loop, for a CPU, a GPU or several of either."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn
from tqdm.auto import tqdm

from data_prep.io import files
from data_prep.store.store import Store
from lcp_core.errors import InputError
from lcp_lab.evaluation.evaluate import evaluate
from lcp_lab.inference.weights.io import DetectorWeights, Weights
from lcp_lab.inference.weights.training_samples import get_training_samples, set_training_samples
from lcp_lab.training.distributed import DistributedContext, defer_stop_signals, open_distributed_context
from lcp_lab.training.init_weights import initialize_model
from lcp_lab.training.job import TrainingComponents, TrainingJob
from lcp_lab.training.run import LogRecord, RunDirectory, TrainingState

LOG_INTERVAL = 25
VALIDATION_SAMPLE_COUNT = 500
VALIDATION_KEYS = ("mpjpe_mm", "pa_mpjpe_mm", "add_s_percent")

type LogCallback = Callable[[list[LogRecord]], None]


def run_job(job: TrainingJob, on_log: LogCallback | None = None) -> Weights | DetectorWeights:
    """Run this process's part of `job`: start or resume it, train, and save the final weights."""
    recipe, run, data = job.recipe, job.run, job.open_data()
    with open_distributed_context(job.device) as context, ExitStack() as stack:
        with context.propagate_errors():
            recipe.compute_micro_batch_count(context.world_size)  # raises before any file is written
            if context.is_main_process:
                settings = job.get_settings()
                stack.enter_context(files.lock_directory(run.path))
                unused_names = job.find_unused_names() if run.settings_path.is_file() else ()  # reads the labels
                run.initialize(settings, unused_names, context.description)

        with context.propagate_errors():
            has_checkpoint = run.checkpoint_path.exists()
            is_resuming = has_checkpoint or run.weights_path.exists()
            model, report = initialize_model(recipe, job.custom_model, job.init_path, is_resuming, data.object_names)
            set_training_samples(model, job.collect_training_samples(model))
        components = job.build_components(model, data, context)
        state = components.state
        if is_resuming and not has_checkpoint:
            with context.propagate_errors():
                run.load_final_weights(state)
            if context.is_main_process:
                print(f"{run.path} has already finished; its weights are {run.weights_path}", flush=True)
            return state.weights
        with context.propagate_errors():
            first_step = run.load_checkpoint(state) if is_resuming else 0
            if context.is_main_process:
                run.rewrite_log()
                print(f"training on {context.describe_device()}")
                _report_validation_overlap(job.validation_store, model)
                print(f"resumed at step {first_step}\n" if is_resuming else report, end="", flush=True)

        run_steps(job, components, context, first_step, on_log)

        if components.average:
            model.load_state_dict(components.average.model.state_dict())
        model.eval()
        if context.is_main_process:
            state.weights.save(run.weights_path)
    return state.weights


def _report_validation_overlap(store: Store | None, model: nn.Module) -> None:
    if store is not None and (overlap := get_training_samples(model).count_overlap(store, VALIDATION_SAMPLE_COUNT)):
        sample_count = min(len(store), VALIDATION_SAMPLE_COUNT)
        print(f"NOT A TEST SCORE: {overlap} of the {sample_count} validation samples in {store.path} are trained on")


def run_steps(
    job: TrainingJob,
    components: TrainingComponents,
    context: DistributedContext,
    first_step: int,
    on_log: LogCallback | None,
) -> None:
    """Train from `first_step` to the end of the run. On SIGINT or SIGTERM, save and raise `KeyboardInterrupt`."""
    recipe, run, source = job.recipe, job.run, components.batch_source
    step_count, budget_s = recipe.compute_step_count(len(source.dataset)), 60 * (recipe.duration_minutes or math.inf)
    elapsed_s = run.history[-1].get("elapsed_s", 0) if run.history else 0
    if first_step >= step_count or elapsed_s >= budget_s:
        return
    with context.propagate_errors():
        source.restore_state(first_step, job.worker_count)

    total = None if recipe.duration_minutes else step_count
    with (
        source.open_loader(range(first_step, step_count), job.worker_count) as loader,
        defer_stop_signals() as stop_requested,
        tqdm(None, "training", total, initial=first_step, disable=not context.is_main_process or None) as progress_bar,
    ):
        meter, start_s = _StepMeter(), time.perf_counter() - elapsed_s
        for step in range(first_step, step_count):
            # Batch
            with context.propagate_errors():
                source.prepare_step(step, next(loader))
            meter.add_time("data_s")

            # Forward, loss, backward and update
            learning_rate = recipe.compute_learning_rate(step, step_count, elapsed_s)
            meter.add_terms(components.train_step(source, learning_rate))
            if components.average:
                components.average.update(step)
            meter.add_time("step_s")
            progress_bar.update()

            # All processes must agree on whether to stop.
            completed_count, is_stopping = step + 1, context.all_reduce_any(stop_requested.is_set())
            timing = {}
            if recipe.duration_minutes:
                timing = context.all_reduce_mean({"elapsed_s": time.perf_counter() - start_s})
                elapsed_s = timing["elapsed_s"]
            is_finished = completed_count == step_count or elapsed_s >= budget_s

            # Log and checkpoint
            should_save = is_stopping or is_finished or completed_count % job.checkpoint_interval == 0
            if should_save or completed_count % LOG_INTERVAL == 0:
                record = {"step": completed_count, "rate": learning_rate} | timing
                record |= context.all_reduce_mean(meter.compute_means())
                validation_store = job.validation_store if should_save and not is_stopping else None
                _log_and_checkpoint(record, run, components.state, context, should_save, validation_store)
                progress_bar.set_postfix(loss=f"{record['loss']:.4g}")
                if context.is_main_process and should_save and progress_bar.disable:
                    print(
                        f"step {completed_count}{f'/{total}' if total else ''}: loss {record['loss']:.4g}", flush=True
                    )
                if context.is_main_process and on_log:
                    on_log(run.history)
                meter = _StepMeter()

            if is_finished:
                return
            if is_stopping:
                if context.is_main_process:
                    print(f"saved at step {completed_count}; the same command resumes from there", flush=True)
                raise KeyboardInterrupt


def _log_and_checkpoint(
    record: LogRecord,
    run: RunDirectory,
    state: TrainingState,
    context: DistributedContext,
    should_save: bool,
    validation_store: Store | None,
) -> None:
    """Add the scores on `validation_store` to `record`, log it and, if `should_save`, save a checkpoint."""
    with context.propagate_errors():
        _require_finite(record, state.output_model if should_save else None, run)
    try:
        if validation_store is not None and isinstance(state.weights, Weights):
            context.broadcast_from_main(state.output_model.buffers())  # the batch statistics that will be saved
            scores = evaluate(
                validation_store,
                state.weights,
                VALIDATION_SAMPLE_COUNT,
                progress=False,
                distributed=context.world_size > 1,
            )
            record |= {f"val_{key}": scores[key] for key in VALIDATION_KEYS if scores[key] is not None}
            if scores["samples_trained_on"]:
                record["val_samples_trained_on"] = scores["samples_trained_on"]
    finally:  # the checkpoint is saved even if the validation fails
        with context.propagate_errors():
            if context.is_main_process:
                run.history.append(record)
                if should_save:
                    run.save_checkpoint(int(record["step"]), state)
                run.append_to_log(record)


def _require_finite(record: LogRecord, model: nn.Module | None, run: RunDirectory) -> None:
    """Raise `InputError` if the loss in `record`, or any tensor of `model`, is NaN or infinite."""
    tensors = () if model is None else model.state_dict().values()
    if not (math.isfinite(record["loss"]) and all(tensor.isfinite().all() for tensor in tensors)):
        status = (
            f"{run.checkpoint_path} is the last good state" if run.checkpoint_path.exists() else "nothing was saved"
        )
        raise InputError(
            f"the loss or the weights stopped being finite by step {record['step']}; {status}. Try a lower --rate"
        )


class _StepMeter:
    """Accumulates the timings and loss terms since the last log record. The terms stay on the device until read."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self.step_count, self.last_time_s = 0, time.perf_counter()

    def add_time(self, name: str) -> None:
        """Add the time since the previous call to the sum `name`."""
        start_s, self.last_time_s = self.last_time_s, time.perf_counter()
        self.sums[name] = self.sums.get(name, 0) + self.last_time_s - start_s

    def add_terms(self, terms: dict[str, Tensor]) -> None:
        self.step_count += 1
        for name, term in (terms | {"loss": sum(terms.values())}).items():
            self.sums[name] = self.sums.get(name, 0) + term

    def compute_means(self) -> LogRecord:
        float(self.sums["loss"])  # synchronizes with the GPU, which counts as step time
        self.add_time("step_s")
        return {name: float(total) / self.step_count for name, total in self.sums.items()}
