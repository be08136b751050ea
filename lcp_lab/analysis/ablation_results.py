"""The results of `lcp ablate`, and their JSON file format (docs/ablations.md)."""

import json
import os
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from data_prep.io import files
from lcp_core.errors import InputError
from lcp_lab.analysis.intervals import ConfidenceInterval, compute_margin_of_error
from lcp_lab.inference.weights.migrations import migrate_model_config, migrate_recipe

FORMAT_VERSION = 2
METRIC_TITLES = {"mpjpe_mm": "MPJPE mm", "pa_mpjpe_mm": "PA-MPJPE mm", "add_s_percent": "ADD(-S) %"}
STORES_FILE = "stores.json"
"""Holds the local paths of the two stores. It is separate from the results, which users publish."""


def get_ablation_run_directory(output_directory: Path, row: str, seed: int) -> Path:
    """Return the run directory of `row` and `seed` within the `output_directory` of `lcp ablate`."""
    return output_directory / row / f"seed-{seed}"


@dataclass(frozen=True)
class AblationRun:
    row: str
    """The name of a row of the paper's ablation tables."""
    seed: int
    model: dict[str, Any]
    """The fields of its `ModelConfig`."""
    commit: str | None
    training_s: float
    scores: dict[str, Any]
    """The result of `evaluate`."""


@dataclass(frozen=True)
class AblationResults:
    settings: dict[str, Any]
    """The recipe and the manifests of the two stores, which all runs share."""
    runs: list[AblationRun]

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read the JSON file at `path`, migrating the recipe and model keys of format 1."""
        try:
            content = json.loads(Path(path).read_bytes())
            if (format_version := content["format_version"]) <= FORMAT_VERSION:
                settings, runs = content["settings"], [AblationRun(**run) for run in content["runs"]]
                if format_version == 1:
                    settings = settings | {"recipe": migrate_recipe(settings["recipe"])}
                    runs = [replace(run, model=migrate_model_config(run.model)) for run in runs]
                return cls(settings, runs)
        except ValueError, KeyError, TypeError, AttributeError:
            raise InputError(f"{path} is corrupt, or is not a results file of `lcp ablate`") from None
        raise InputError(f"{path} has format {format_version}, which needs a newer release of LCP")

    def save(self, path: Path) -> None:
        """Write the results to the JSON file at `path`."""
        files.write_json(path, {"format_version": FORMAT_VERSION} | asdict(self))

    @property
    def test_data_name(self) -> str:
        """The test store's dataset and task, such as "synthetic classroom"."""
        origin = self.settings["test"]["origin"]
        return " ".join(origin[key] for key in ("kind", "task") if key in origin)

    @property
    def description(self) -> str:
        commits = ", ".join(sorted({re.sub(r"(?<=^\w{10})\w+", "", run.commit or "unknown") for run in self.runs}))
        hours = sum(run.training_s for run in self.runs) / 3600
        return (
            f"{len(self.runs)} runs on {self.test_data_name} data, "
            f"trained on {self.settings['data']['count']:,} samples and "
            f"scored on {self.settings['test']['count']:,} others. Training took "
            f"{hours:.1f} hours of wall-clock time, summed over the runs, at commit {commits}."
        )

    def get_seeds(self, row: str) -> list[int]:
        """Return the seeds of the finished runs of `row`, in ascending order."""
        return sorted(run.seed for run in self.runs if run.row == row)

    def get_metric_values(self, row: str, metric: str) -> Float[ndarray, " seed"]:
        """Return `metric` for each seed of `row`, or nothing if the test store has no ground truth for it.

        As in the paper, ADD(-S) is the mean over objects.
        """
        run_scores = [run.scores for run in sorted(self.runs, key=lambda run: run.seed) if run.row == row]
        if metric == "add_s_percent":
            percents_by_run = (
                [entry[metric] for entry in scores["per_object"].values() if entry.get("in_average", True)]
                for scores in run_scores
            )
            return np.array([np.mean(percents) for percents in percents_by_run if percents])
        return np.array([scores[metric] for scores in run_scores if scores[metric] is not None])

    def get_mean_pose_score(self, metric: str) -> float | None:
        """Return `metric` for the mean-pose baseline, or None if no run has finished."""
        return self.runs[0].scores["mean_pose"][metric] if self.runs else None

    def compute_change(self, row: str, reference_row: str, metric: str) -> ConfidenceInterval:
        """Return the mean `metric` of `row` minus that of `reference_row`.

        The variance over seeds is pooled across all rows, because two seeds estimate one row's variance poorly.
        """
        all_rows = {run.row for run in self.runs}
        groups = [group for name in all_rows if len(group := self.get_metric_values(name, metric))]
        values, reference_values = self.get_metric_values(row, metric), self.get_metric_values(reference_row, metric)
        difference = float(values.mean() - reference_values.mean())
        if not (degrees_of_freedom := sum(len(group) - 1 for group in groups)):
            return ConfidenceInterval(difference, np.inf)
        variance = sum(np.square(group - group.mean()).sum() for group in groups) / degrees_of_freedom
        standard_error = np.sqrt(variance * (1 / len(values) + 1 / len(reference_values)))
        return ConfidenceInterval(difference, compute_margin_of_error(standard_error, degrees_of_freedom))
