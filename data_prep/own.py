"""Custom datasets: write a store from user-supplied images, labels and meshes (docs/datasets.md)."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import trimesh
from tqdm.auto import tqdm

from data_prep.io.meshes.reader import read_mesh
from data_prep.sample import Sample
from data_prep.store import shards
from data_prep.store.store import SHARD_SIZE, Manifest, Store, write_manifest, write_objects
from data_prep.store.validation import validate_object, validate_sample
from lcp_core.errors import InputError
from lcp_core.hand.mano import load_mano
from lcp_core.hand.open_hand import open_hand
from lcp_core.objects import RigidObject

MODEL_POINT_COUNT = 2000


def object_from_mesh(name: str, file: str | os.PathLike, metres_per_unit: float = 1.0) -> RigidObject:
    """Build an object from the mesh `file`, such as OBJ, PLY, glTF, STL or OFF, scaled by `metres_per_unit`.

    Its only symmetry is the identity; set `symmetries` with `dataclasses.replace` to add others.
    """
    mesh = read_mesh(Path(file)).apply_scale(metres_per_unit)
    points_m = trimesh.sample.sample_surface(mesh, MODEL_POINT_COUNT, seed=0)[0]
    return RigidObject(name, np.array(mesh.vertices), np.array(mesh.faces), np.array(points_m), np.eye(4)[None])


def write_samples(
    out: str | os.PathLike,
    samples: Iterable[Sample],
    objects: Iterable[RigidObject] = (),
    mano: str | os.PathLike | None = None,
) -> Store:
    """Validate `samples` and write them as a store. If any sample is invalid, nothing is written.

    Args:
        out: The output directory, which must be empty or not exist.
        samples: Consumed one at a time, so this can be a generator.
        objects: Every object that a sample refers to.
        mano: The path to MANO, if the poses are MANO parameters. By default they are the open hand's.
    """
    output_directory, objects_by_name = Path(out), {rigid_object.name: rigid_object for rigid_object in objects}
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} is not empty; choose a new directory")
    for rigid_object in objects_by_name.values():
        validate_object(rigid_object)
    right_model = open_hand() if mano is None else load_mano(mano).build_model()
    hand_models = {"right": right_model, "left": right_model.build_mirrored_model()}
    index_by_source: dict[str, int] = {}
    partially_labeled_count, format_version = 0, 1

    def encode_rows() -> Iterator[shards.ShardRow]:
        nonlocal partially_labeled_count, format_version
        progress = tqdm(samples, output_directory.name, unit=" samples", disable=None, delay=1)
        for index, raw_sample in enumerate(progress):
            try:
                sample = validate_sample(raw_sample, hand_models, objects_by_name)
                if (first_index := index_by_source.setdefault(sample.source, index)) != index:
                    raise InputError(f"sample {first_index} has the same source, which must be unique")
            except InputError as error:
                raise InputError(f"sample {index} ({raw_sample.source}): {error}") from None
            partially_labeled_count += sum(not hand.is_fully_labeled for hand in sample.hands.values())
            row = shards.encode_sample(sample)
            if row.keys() & shards.FORMAT_2_COLUMNS or not all(hand.has_3d_joints for hand in sample.hands.values()):
                format_version = 2
            yield row

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output_directory.name}-", dir=output_directory.parent) as temporary:
        staging_directory, digest = Path(temporary, "store"), hashlib.sha256()
        for shard_index, rows in enumerate(batched(encode_rows(), SHARD_SIZE, strict=False)):
            shards.write_shard(shard_path := shards.get_shard_path(staging_directory, shard_index), rows)
            digest.update(shard_path.read_bytes())
        if not index_by_source:
            raise InputError(f"there are no samples to write to {output_directory}")
        write_objects(staging_directory, objects_by_name)
        manifest = Manifest(
            origin={"kind": "own", "samples_sha256": digest.hexdigest()[:16]},
            count=len(index_by_source),
            hand_fingerprint=right_model.fingerprint,
            objects=sorted(objects_by_name),
            shard_size=SHARD_SIZE,
            format_version=format_version,
            untrainable_hands=partially_labeled_count,
        )
        write_manifest(staging_directory, manifest)
        if output_directory.exists():
            output_directory.rmdir()
        staging_directory.rename(output_directory)
    return Store(output_directory)
