"""Write a store of synthetic samples."""

import os
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from data_prep.sample import Sample
from data_prep.store.store import Manifest, Store, read_manifest, write_store
from data_prep.synthetic.appearance.backgrounds import compute_backgrounds_digest
from data_prep.synthetic.objects.catalog import OBJECT_NAMES, get_builtin_object
from data_prep.synthetic.own_objects import OwnObject, prepare_object, render_in_mesh_frame
from data_prep.synthetic.scene import DEFAULT_SIZE_PX
from data_prep.synthetic.tasks.classroom import CLASSROOM_OBJECTS, render_classroom_sample
from data_prep.synthetic.tasks.general import render_general_sample
from data_prep.synthetic.tasks.two_hands import render_two_hands_sample
from data_prep.synthetic.tasks.whole_scene import render_whole_scene
from data_prep.synthetic.tasks.wild import render_wild_sample
from lcp_core.errors import InputError, require_choice, require_in_range
from lcp_core.hand.open_hand import open_hand

GENERATOR_VERSION = 1
"""Increment this whenever the samples of any seed change."""
RANDOM_SEEDS = range(2**32, 2**53)
"""Above the seeds that users choose, and exact in any JSON parser."""

type Task = Literal["general", "classroom", "two-hands", "wild", "your-object", "scenes"]

TASKS: dict[Task, tuple[Callable[..., Sample], tuple[str, ...]]] = {
    "general": (render_general_sample, OBJECT_NAMES),
    "classroom": (render_classroom_sample, CLASSROOM_OBJECTS),
    "two-hands": (render_two_hands_sample, ()),
    "wild": (render_wild_sample, OBJECT_NAMES),
    "your-object": (partial(render_wild_sample, fine_tuning=True), OBJECT_NAMES),
    "scenes": (render_whole_scene, OBJECT_NAMES),
}
"""Each task's render function and default objects."""
BACKGROUND_TASKS = ("wild", "your-object", "scenes")


def generate_store(
    out: str | os.PathLike,
    count: int,
    seed: int | None = None,
    size_px: int = DEFAULT_SIZE_PX,
    objects: Sequence[str | OwnObject] = (),
    workers: int | None = None,
    task: Task | None = None,
    backgrounds: str | os.PathLike | None = None,
) -> Store:
    """Render `count` samples into the store directory `out`, and return the store.

    Args:
        seed: By default that of the store in `out`, or a random one for a new store, so that no two stores overlap.
        objects: Names of built-in objects, and custom objects. By default, the task's.
        workers: The number of processes, by default one per core. It does not affect the samples. They are spawned, so
            a script needs the `if __name__ == "__main__":` guard.
        task: By default "your-object" if any of `objects` is an `OwnObject`, and else "general".
        backgrounds: A directory of images, for one of `BACKGROUND_TASKS`.
    """
    require_in_range("count", count, 1, 10_000_000)
    seed = _select_seed(Path(out)) if seed is None else seed
    require_in_range("seed", seed, 0, 2**63)
    require_in_range("size", size_px, 32, 1024)
    custom_specs = [x for x in objects if isinstance(x, OwnObject)]
    builtin_names = {x for x in objects if not isinstance(x, OwnObject)}
    for name in builtin_names:
        require_choice("object", name, OBJECT_NAMES)
    task = task or ("your-object" if custom_specs else "general")
    require_choice("task", task, TASKS)
    render_sample, default_names = TASKS[task]
    if objects and not default_names:
        raise InputError(f"the {task} task has no objects")
    if custom_specs and task == "classroom":
        raise InputError("the classroom task takes only the built-in objects")
    names = sorted([*builtin_names, *(spec.resolved_name for spec in custom_specs)] or default_names)
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two objects are named {duplicates[0]}; give each a unique name, as in --object NAME=FILE")
    custom_objects = {spec.resolved_name: prepare_object(spec) for spec in custom_specs}
    origin = {"kind": "synthetic", "generator_version": GENERATOR_VERSION, "seed": seed, "size_px": size_px}
    origin |= {} if task == "general" else {"task": task}
    origin |= {"own_objects": {name: x.digest for name, x in custom_objects.items()}} if custom_objects else {}
    if backgrounds is not None:
        if task not in BACKGROUND_TASKS:
            raise InputError(f"the {task} task takes no backgrounds; only {', '.join(BACKGROUND_TASKS)} do")
        origin["backgrounds"] = compute_backgrounds_digest(Path(backgrounds).resolve())
        render_sample = partial(render_sample, backgrounds=Path(backgrounds).resolve())
    scene_objects = tuple(custom_objects[name].shape if name in custom_objects else name for name in names)
    render_sample = partial(render_sample, seed, size_px=size_px, **({"objects": scene_objects} if names else {}))
    rigid_objects = {
        name: custom_objects[name].rigid_object if name in custom_objects else get_builtin_object(name).object
        for name in names
    }
    return write_store(
        Path(out),
        Manifest(origin, count, open_hand().fingerprint, names),
        rigid_objects,
        partial(render_in_mesh_frame, render_sample, {name: x.T_shape_mesh for name, x in custom_objects.items()}),
        workers or os.process_cpu_count() or 1,
    )


def _select_seed(store_directory: Path) -> int:
    """Return the seed of the synthetic store in `store_directory`, so that it resumes, or else a random seed."""
    origin = read_manifest(store_directory).origin if (store_directory / "manifest.json").is_file() else {}
    return origin.get("seed", secrets.choice(RANDOM_SEEDS))


generate = generate_store
"""The documented name. The package cannot export it, since this module has the same name."""
