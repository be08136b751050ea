"""An unbounded sequence of synthetic samples, for training without a store."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from data_prep.sample import Sample
from data_prep.store import shards
from data_prep.synthetic.appearance.backgrounds import compute_backgrounds_digest
from data_prep.synthetic.generate import BACKGROUND_TASKS, GENERATOR_VERSION, TASKS, Task
from data_prep.synthetic.objects.catalog import get_builtin_object
from data_prep.synthetic.own_objects import render_in_mesh_frame
from data_prep.synthetic.tasks.wild import VIEWS_PER_POSE
from data_prep.synthetic.ycb_objects import build_simple_solid, find_scans, prepare_scan
from lcp_core.errors import InputError
from lcp_core.objects import RigidObject

type StreamName = Literal["mixed", "scenes", "wild", "general", "classroom", "two-hands"]
type ObjectSet = Literal["built-in", "ycb"]

MIXTURES: dict[str, dict[tuple[Task, ObjectSet], float]] = {
    "mixed": {
        ("wild", "built-in"): 0.3,
        ("general", "built-in"): 0.2,
        ("wild", "ycb"): 0.15,
        ("your-object", "ycb"): 0.35,
    },
    "scenes": {("scenes", "built-in"): 0.35, ("scenes", "ycb"): 0.35, ("wild", "built-in"): 0.3},
}
"""The probability of each task and object set. Without scans, the built-in objects replace them."""
SEED_OFFSET = 2**64
"""Exceeds every seed that a store may have, so that a stream never repeats a test sample."""


class RenderStream:
    """Sample `index` depends only on `index` and the arguments. Consecutive indices are the fastest to render.

    Args:
        name: One of `MIXTURES`, or a task.
        ycb: A directory of YCB scans, as `find_scans` takes it.
        backgrounds: A directory of images without hands.
        shape_symmetries: Give each scan the symmetries of its shape, whatever its texture.

    Attributes:
        objects: Every object that a sample may name, with the mesh that is rendered.
        origin: Everything that the samples depend on.
    """

    def __init__(
        self,
        name: StreamName,
        seed: int,
        size_px: int,
        ycb: Path | None = None,
        backgrounds: Path | None = None,
        shape_symmetries: bool = False,
    ) -> None:
        mixture: dict[Any, float] = MIXTURES.get(name) or {(name, "built-in"): 1.0}
        if ycb and not any(object_set == "ycb" for _, object_set in mixture):
            raise InputError(f"the stream {name} renders no YCB objects; only {' and '.join(MIXTURES)} do")
        if backgrounds and not any(task in BACKGROUND_TASKS for task, _ in mixture):
            raise InputError(f"the stream {name} takes no backgrounds")
        backgrounds_digest = backgrounds and compute_backgrounds_digest(backgrounds := backgrounds.resolve())
        scans = (
            {name: prepare_scan(name, path, shape_symmetries) for name, path in find_scans(ycb).items()} if ycb else {}
        )
        self.seed, self.probabilities = SEED_OFFSET + seed, list(mixture.values())
        self.T_shape_mesh = {name: scan.T_shape_mesh for name, scan in scans.items()}
        self.objects = {name: scan.rigid_object for name, scan in scans.items()}
        self._scans = scans
        self.renderers: list[Callable[[int], Sample]] = []
        for task, object_set in mixture:
            render, object_names = TASKS[task]
            options: dict[str, Any] = {"backgrounds": backgrounds} if task in BACKGROUND_TASKS else {}
            if scans and object_set == "ycb":
                options["objects"] = tuple(scan.shape for scan in scans.values())
            else:
                self.objects |= {name: get_builtin_object(name).object for name in object_names}
            self.renderers.append(partial(render, self.seed, size_px=size_px, **options))
        self.origin = {
            "generator_version": GENERATOR_VERSION,
            "mixture": {f"{task}/{object_set}": probability for (task, object_set), probability in mixture.items()},
            "ycb": {name: scan.digest for name, scan in scans.items()},
            "backgrounds": backgrounds_digest,
        }

    @cached_property
    def solids(self) -> dict[str, RigidObject]:
        """For each scan, the simple solid that a weights file holds instead. They are fitted on first access."""
        return {name: build_simple_solid(scan) for name, scan in self._scans.items()}

    def __getitem__(self, index: int) -> Sample:
        """Render sample `index`. Its image is compressed as a store's would be."""
        rng = np.random.default_rng([self.seed, index // VIEWS_PER_POSE, 11])
        render = self.renderers[rng.choice(len(self.renderers), p=self.probabilities)]
        sample = render_in_mesh_frame(render, self.T_shape_mesh, index)
        return replace(sample, image=shards.decode_stored_image(shards.encode_jpeg(sample.image)))
