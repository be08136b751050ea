"""The `lcp-prep` command, which writes stores from renders or from dataset downloads."""

from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from data_prep.io.command_line import run_command_line
lazy from data_prep.datasets.dexycb import plan_dexycb
lazy from data_prep.datasets.ho3d import plan_ho3d
lazy from data_prep.datasets.interhand import plan_interhand
lazy from data_prep.datasets.prepare import format_preparation_report, prepare_dataset
lazy from data_prep.synthetic.generate import generate_store
lazy from data_prep.synthetic.own_objects import parse_object_flags

OutputDirectoryFlag = Annotated[Path, arg(name="out")]
WorkersFlag = Annotated[
    int | None,
    arg(
        help="The number of worker processes. It does not affect the output.",
        help_behavior_hint="(default: one per core)",
    ),
]
ManoFlag = Annotated[
    Path | None,
    arg(
        help="mano_v1_2.zip, or a directory with MANO_RIGHT.pkl and MANO_LEFT.pkl.",
        help_behavior_hint="(default: $LCP_MANO)",
    ),
]
CopyImagesFlag = Annotated[
    bool, arg(help="Copy the images into the store, which otherwise reads them from the download.")
]
SkipMissingFlag = Annotated[bool, arg(help="Drop frames whose files are missing, instead of failing.")]
ObjectFlag = Annotated[
    tuple[str, ...],
    arg(
        name="object",
        help="The objects to render. Each is a built-in name or a custom object: an OBJ, PLY, GLB or STL file, "
        "box:WIDTHxDEPTHxHEIGHT or cylinder:DIAMETERxHEIGHT. The prefix NAME= sets its name.",
        help_behavior_hint="(default: all objects of the task)",
    ),
]
UnitFlag = Annotated[
    tuple[str, ...],
    arg(
        name="unit",
        help="The length unit of the custom objects: m, cm, mm or in, or NAME=UNIT per object.",
        help_behavior_hint="(optional for meters)",
    ),
]
SymmetryFlag = Annotated[
    tuple[str, ...],
    arg(
        name="symmetry",
        help="The rotational symmetries of the custom objects, or NAME=SYMMETRIES per object: z for any rotation about "
        "z, x2 for 180 degrees about x, z,x2 for both, or none.",
        help_behavior_hint="(default: none if the mesh has colors, otherwise detected from its geometry)",
    ),
]
TaskFlag = Annotated[
    Literal["general", "classroom", "two-hands", "wild", "your-object", "scenes"] | None,
    arg(
        help="The scene distribution. general: either hand from any viewpoint. classroom: a right hand behind one of "
        "three objects, which trains quickly. two-hands: two interacting hands. wild: the strongest domain "
        "randomization, for models used on real photos. your-object: wild with an object in most samples, for "
        "fine-tuning. scenes: full images with bodies and small hands, for a detector.",
        help_behavior_hint="(default: your-object with a custom object, otherwise general)",
    ),
]


def run_synthetic(
    output_directory: OutputDirectoryFlag,
    sample_count: Annotated[int, arg(name="count")],
    seed: Annotated[int | None, arg(help_behavior_hint="(default: random, or that of the store in --out)")] = None,
    size_px: Annotated[int, arg(name="size")] = 192,
    object_specs: ObjectFlag = (),
    units: UnitFlag = (),
    symmetries: SymmetryFlag = (),
    randomize_colors: Annotated[bool, arg(name="any-colour")] = False,
    workers: WorkersFlag = None,
    task: TaskFlag = None,
    backgrounds: Annotated[Path | None, arg(help_behavior_hint="(default: scikit-image's sample images)")] = None,
) -> None:
    """Render synthetic hands and grasps into a store. Rerun the command to resume.

    Args:
        output_directory: The output directory of the store.
        sample_count: The number of samples.
        seed: The random seed. Stores with different seeds share no sample.
        size_px: The side length of each square image, in pixels.
        randomize_colors: Ignore the colors of custom meshes, and use a random material in each sample.
        backgrounds: For the tasks wild, your-object and scenes, a directory of background images without hands.
    """
    objects = parse_object_flags(object_specs, units, symmetries, randomize_colors)
    store = generate_store(output_directory, sample_count, seed, size_px, objects, workers, task, backgrounds)
    print(f"{len(store):,} samples in {output_directory}, with seed {store.manifest.origin['seed']}")
    for name in store.manifest.origin.get("own_objects", ()):
        rigid_object = store.objects[name]
        extents_m = rigid_object.keypoints_m[7] - rigid_object.keypoints_m[0]
        size_mm = " × ".join(f"{1000 * extent_m:.0f}" for extent_m in extents_m)
        symmetry = f"{len(rigid_object.symmetries)} symmetry rotations" if rigid_object.symmetric else "no symmetry"
        print(f"{name}: {size_mm} mm, {symmetry}")


def run_dexycb(
    root: Annotated[Path, arg(metavar="ROOT")],
    /,
    split: Literal["train", "val", "test"],
    output_directory: OutputDirectoryFlag,
    mano: ManoFlag = None,
    setup: Literal["s0", "s1", "s2", "s3"] = "s0",
    workers: WorkersFlag = None,
    copy_images: CopyImagesFlag = False,
    skip_missing: SkipMissingFlag = False,
) -> None:
    """Convert the DexYCB frames that have a hand label to a store. Rerun the command to resume.

    Args:
        root: The directory with calibration/, models/ and some or all of the subjects.
        split: The split of the chosen setup.
        output_directory: The output directory of the store, outside the download.
        setup: s0 is the paper's; s1, s2 and s3 hold out subjects, cameras and objects respectively.
    """
    plan = plan_dexycb(root, split, setup, mano, skip_missing)
    print(format_preparation_report(prepare_dataset(plan, output_directory, workers, copy_images)))


def run_ho3d(
    root: Annotated[Path, arg(metavar="ROOT")],
    /,
    split: Literal["train", "evaluation", "test"],
    output_directory: OutputDirectoryFlag,
    mano: ManoFlag = None,
    models: Annotated[Path | None, arg(help_behavior_hint="(default: ROOT/models)")] = None,
    workers: WorkersFlag = None,
    copy_images: CopyImagesFlag = False,
    skip_missing: SkipMissingFlag = False,
) -> None:
    """Convert HO3D v2 or v3 to a store. Rerun the command to resume.

    Args:
        root: The directory with train.txt and evaluation.txt.
        split: The dataset split; test is an alias of evaluation.
        output_directory: The output directory of the store, outside the download.
        models: The directory of the YCB-Video models.
    """
    plan = plan_ho3d(root, split, mano, models, skip_missing)
    print(format_preparation_report(prepare_dataset(plan, output_directory, workers, copy_images)))


def run_interhand(
    root: Annotated[Path, arg(metavar="ROOT")],
    /,
    split: Literal["train", "val", "test"],
    output_directory: OutputDirectoryFlag,
    mano: ManoFlag = None,
    subset: Literal["two-hands", "all"] = "two-hands",
    joints: Literal["regressed", "annotated"] = "regressed",
    workers: WorkersFlag = None,
    copy_images: CopyImagesFlag = False,
    skip_missing: SkipMissingFlag = False,
) -> None:
    """Convert InterHand2.6M (5 fps) to a store. Rerun the command to resume.

    Args:
        root: The directory with annotations/ and images/.
        split: The dataset split.
        output_directory: The output directory of the store, outside the download.
        subset: Interacting hands with both MANO fits, as in Table 10; or every labeled frame.
        joints: Regressed from the fitted mesh, as in Table 10; or the dataset's triangulated annotations.
    """
    plan = plan_interhand(root, split, mano, subset, joints, skip_missing)
    print(format_preparation_report(prepare_dataset(plan, output_directory, workers, copy_images)))


def main() -> None:
    run_command_line(
        "lcp-prep", {"synthetic": run_synthetic, "dexycb": run_dexycb, "ho3d": run_ho3d, "interhand": run_interhand}
    )
