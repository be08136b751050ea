"""Copy the classroom ablation results into the package, with float16 weights for the rows that the notebooks use."""

from pathlib import Path

import tyro

from lcp_lab.classroom import CLASSROOM_DIRECTORY, PRETRAINED_ROWS, load_ablation_estimator, load_ablation_results


def main(runs: Path, /) -> None:
    """Replace the packaged results and weights.

    Args:
        runs: An output directory of `lcp ablate`.
    """
    load_ablation_results(runs).save(CLASSROOM_DIRECTORY / "results.json")
    for row in PRETRAINED_ROWS:
        load_ablation_estimator(row, runs).weights.save(CLASSROOM_DIRECTORY / f"{row}.safetensors", half=True)


if __name__ == "__main__":
    tyro.cli(main)
