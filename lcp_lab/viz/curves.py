"""Plots of a training log."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from lcp_lab.viz.escaping import escape_matplotlib

type TrainingLog = Sequence[Mapping[str, float]]

NON_LOSS_KEYS = ("step", "rate", "loss", "data_s", "step_s")


def plot_training_curves(log: TrainingLog) -> Figure:
    """Plot each loss term of `log`, the validation error, and the time per step."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    loss_axes, validation_axes, timing_axes = figure.subplots(1, 3, sharex=True)
    terms = [name for name in log[0] if name not in NON_LOSS_KEYS and not name.startswith("val_")]
    for axes, title, names in (
        (loss_axes, "loss terms", terms),
        (validation_axes, "validation error (mm)", ["val_mpjpe_mm", "val_pa_mpjpe_mm"]),
        (timing_axes, "seconds per step", ["data_s", "step_s"]),
    ):
        for name in names:
            records = [record for record in log if name in record]
            axes.plot([record["step"] for record in records], [record[name] for record in records], ".-")
        axes.set(title=title, xlabel="step")
        placement = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if axes is loss_axes else {}
        axes.legend(axes.lines, list(map(escape_matplotlib, names)), fontsize="x-small", **placement)
    loss_axes.set_yscale("log")
    validation_axes.set_ylim(bottom=0)
    timing_axes.set_ylim(bottom=0)
    return figure
