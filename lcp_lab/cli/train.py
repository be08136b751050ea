"""`lcp train`, `lcp ablate` and `lcp settings`."""

from collections.abc import Sequence
from pathlib import Path

import tyro

from lcp_lab.cli.validation import validate_mano_flag
lazy import lcp_lab
lazy from data_prep.store.store import read_manifest
lazy from lcp_core.hand.mano import using_mano
lazy from lcp_core.hand.open_hand import open_hand
lazy from lcp_lab.training.flags import parse_recipe_flags
lazy from lcp_lab.training.recipes import get_recipe


def train(
    recipe: str,
    /,
    out: Path,
    data: tuple[Path, ...] = (),
    val: Path | None = None,
    init: Path | None = None,
    ycb: Path | None = None,
    backgrounds: Path | None = None,
    mano: Path | None = None,
    checkpoint_every: int = 500,
    device: str | None = None,
    processes: int = 1,
    workers: int | None = None,
    compile: bool = False,
    settings: tyro.conf.Suppress[list[str]] = [],  # noqa: B006
) -> None:
    """Train a recipe. Repeat the command to resume from its checkpoint.

    Flags such as --seed 1 --steps 200 --model.region-layers 5 override the recipe's settings.
    `lcp settings RECIPE` lists them.

    Args:
        recipe: your-object, lcp-plus-dino, lcp-plus-tiny, lcp-tiny, dexycb-lcp-cfm, ho3d-lcp-cfm, or another recipe
            in docs/training.md.
        out: The run directory. The final weights are its weights.safetensors.
        data: One or more stores to train on. A recipe that streams synthetic samples needs none.
        val: A validation store, which is evaluated at each checkpoint.
        init: The initial weights: a file, or a pretrained model's name.
        ycb: For a stream, a directory of YCB scans to render in addition to the built-in objects.
        backgrounds: For a stream, a directory of background images without hands.
        mano: MANO's zip file or directory, if the stores use it (default: LCP_MANO).
        checkpoint_every: The number of steps between checkpoints.
        device: Such as cpu, cuda:1 or mps (default: a usable CUDA GPU, or else cpu).
        processes: The number of data-parallel processes, one per GPU or CPU core. It is not needed under torchrun.
        workers: The number of data loader workers per process (default: none on a CPU).
        compile: Use torch.compile. `make gpu-check` measures whether that is faster on your GPU.
    """
    overrides = parse_recipe_flags(recipe, settings)
    if data:
        _validate_mano_flag_for_stores(mano, [*data, *filter(None, [val])])
    elif overrides.get("stream", get_recipe(recipe).stream) and mano is not None:
        validate_mano_flag(mano, open_hand().fingerprint, "the stream")
    with using_mano(mano):
        lcp_lab.train(
            recipe,
            list(data),
            out,
            val=val,
            init=init,
            ycb=ycb,
            backgrounds=backgrounds,
            checkpoint_every=checkpoint_every,
            device=device,
            processes=processes,
            workers=workers,
            compile=compile,
            **overrides,
        )


def ablate(
    recipe: str,
    /,
    data: Path,
    test: Path,
    out: Path,
    rows: tuple[str, ...] = (),
    seeds: tuple[int, ...] = (0, 1),
    mano: Path | None = None,
    jobs: int = 1,
    processes: int = 1,
    device: str | None = None,
    checkpoint_every: int = 500,
    settings: tyro.conf.Suppress[list[str]] = [],  # noqa: B006
) -> None:
    """Train and evaluate the paper's ablations. Repeat the command to resume, or to add rows and seeds.

    Further flags override the recipe's settings, as for `lcp train`.

    Args:
        recipe: The base recipe of the rows: dexycb-lcp for the paper's tables, or classroom for a laptop.
        data: The store to train on.
        test: The store to evaluate on.
        out: The output directory, for results.json, results.md and a directory per run.
        rows: The configurations to train, such as baseline with-context with-mask lcp lcp-cfm (default: all 16).
        seeds: Each row is trained once per seed.
        mano: MANO's zip file or directory, if the stores use it (default: LCP_MANO).
        jobs: The number of concurrent runs, which share the CPU's cores or one GPU.
        processes: The number of data-parallel processes per run, one per GPU or CPU core.
        device: Such as cpu, cuda:1 or mps (default: a usable CUDA GPU, or else cpu).
        checkpoint_every: The number of steps between checkpoints.
    """
    _validate_mano_flag_for_stores(mano, [data, test])
    with using_mano(mano):
        lcp_lab.ablate(
            recipe,
            data,
            test,
            out,
            rows,
            seeds,
            jobs=jobs,
            processes=processes,
            device=device,
            checkpoint_every=checkpoint_every,
            **parse_recipe_flags(recipe, settings),
        )
    print(f"The table is in {out / 'results.md'}")


def list_settings(recipe: str, /) -> None:
    """List a recipe's settings, with their flags and values.

    Args:
        recipe: A recipe's name, as for `lcp train`.
    """
    parse_recipe_flags(recipe, ["--help"])


def _validate_mano_flag_for_stores(mano: Path | None, store_paths: Sequence[Path]) -> None:
    """Reject `--mano` if all of `store_paths` use the open hand. Training reports stores whose hand models differ."""
    if mano is not None and len(fingerprints := {read_manifest(path).hand_fingerprint for path in store_paths}) == 1:
        validate_mano_flag(mano, fingerprints.pop(), store_paths[0])
