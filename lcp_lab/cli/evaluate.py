"""`lcp eval` and `lcp score`."""

from pathlib import Path
from typing import Literal

from lcp_core.errors import InputError
from lcp_lab.cli.validation import validate_device_flag, validate_mano_flag
lazy from data_prep.store.store import open_store
lazy from lcp_core.hand.mano import using_mano
lazy from lcp_lab.evaluation.evaluate import evaluate as evaluate_weights
lazy from lcp_lab.evaluation.scoring import score_predictions
lazy from lcp_lab.evaluation.submissions import score_submission
lazy from lcp_lab.evaluation.tables import SCORE_FORMATS, ScoreTable, format_scores_json, format_table, write_scores
lazy from lcp_lab.training.distributed import open_distributed_context


def evaluate(
    data: Path,
    weights: Path | None = None,
    mano: Path | None = None,
    boxes: Literal["true", "predicted"] = "true",
    json: bool = False,
    format: Literal["text", "json", "csv", "latex"] | None = None,
    out: Path | None = None,
    submission: Path | None = None,
    save: Path | None = None,
    device: str | None = None,
) -> None:
    """Evaluate weights on a store, by the protocol of its dataset.

    The table includes the mean-pose baseline and, where they are comparable, the paper's results.

    Args:
        data: The store to evaluate on.
        weights: A weights file, an export directory or a pretrained model's name (default: that of `lcp predict`).
        mano: MANO's zip file or directory, if the store uses it (default: LCP_MANO).
        boxes: "true" takes the boxes and the side from the labels, as in the paper. With "predicted", LCP+ detects
            both.
        json: Short for --format json.
        format: The format of the printed scores (default: text).
        out: A directory in which to write the scores in all four formats.
        submission: A directory in which to write the official submission files of DexYCB or HO3D.
        save: An .npz file in which to save the predictions, for `lcp score`.
        device: Such as cpu, cuda:1 or mps (default: a usable CUDA GPU, or else cpu). An export runs on the CPU.
    """
    if json and format not in (None, "json"):
        raise InputError(f"--json conflicts with --format {format}: give one of them")
    validate_device_flag(device, weights)
    with using_mano(mano), open_distributed_context(device) as context:
        store = open_store(data)
        validate_mano_flag(mano, store.manifest.hand_fingerprint, data)
        scores = evaluate_weights(
            store,
            weights,
            boxes=boxes,
            device=str(context.device),
            progress=context.is_main_process,
            distributed=context.world_size > 1,
            submission=submission,
            save=save,
        )
    if context.is_main_process:
        print(SCORE_FORMATS["json" if json else format or "text"][1](scores))
        if out:
            write_scores(scores, out)


def score(file: Path, /, data: Path, mano: Path | None = None, json: bool = False) -> None:
    """Score saved predictions, or the hands of a submission file as the official evaluation code does.

    Args:
        file: The .npz file of `lcp eval --save`, DexYCB's text file, or HO3D's pred.json or its zip file.
        data: The store of the same split.
        mano: For an .npz file, MANO's zip file or directory, if the store uses it (default: LCP_MANO).
        json: Print JSON instead of a table.
    """
    if file.suffix.lower() == ".npz":
        with using_mano(mano):
            store = open_store(data)
            validate_mano_flag(mano, store.manifest.hand_fingerprint, data)
            print(SCORE_FORMATS["json" if json else "text"][1](score_predictions(store, file)))
        return
    if mano is not None:
        raise InputError(f"--mano has no effect: {file} is a submission file, which is scored without a hand model")
    scores = score_submission(data, file)
    table = ScoreTable("benchmark", f"{file} on {data}", {key: {"all": value} for key, value in scores.items()})
    print(format_scores_json(scores) if json else format_table(table))
