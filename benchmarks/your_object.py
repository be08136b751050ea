"""The figures of docs/your-object.md: the time to prepare meshes, and the scores of a fine-tune on three YCB scans."""

import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import trimesh
import tyro
import yaml
from scipy.special import softmax

from data_prep.crop_config import compute_box_edge_points
from data_prep.store.store import Store
from data_prep.synthetic.generate import generate_store
from data_prep.synthetic.own_objects import OwnObject, prepare_object
from lcp_core import metrics
from lcp_core.geometry.camera import make_transform
from lcp_lab import Estimator, evaluate
from lcp_lab.evaluation.photos import read_labeled_images, score_photos
from lcp_lab.evaluation.tables import format_scores_text
from lcp_lab.inference.localization.config import DetectionConfig
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.predictor import PosePredictor
from lcp_lab.inference.weights.io import Weights

SCAN_DIRECTORIES = {"mug": "mug", "mustard": "mustard_bottle", "sugar": "sugar_box"}
SAMPLE_COUNT, SEED = 680, 7002
BOTTLE_BOX_PX = (280, 277, 358, 440)
T_POINTS_SCAN = make_transform(np.eye(3), np.array([0.0141, 0.0210, -0.0806]))


def time_meshes() -> None:
    """Time reading, preparing and rendering meshes of 20 thousand and 1.3 million triangles."""
    with tempfile.TemporaryDirectory() as directory:
        generate_store(Path(directory, "warm-up"), 100, objects=[OwnObject("box:4x6x9", unit="cm")], workers=1)
        for subdivision_count in (5, 8):
            mesh = trimesh.creation.icosphere(subdivision_count).apply_scale([0.03, 0.04, 0.08])
            mesh.visual.vertex_colors = (128 + 127 * np.sin(200 * mesh.vertices)).astype(np.uint8)
            for suffix in ("ply", "glb", "stl", "obj"):
                mesh.export(mesh_path := Path(directory, f"ellipsoid.{suffix}"))
                start_s = time.process_time()
                prepare_object(OwnObject(mesh_path))
                preparation_s = time.process_time() - start_s
                print(f"{len(mesh.faces):,} triangles, {suffix}: {preparation_s:.1f} s")
            start_s = time.process_time()
            generate_store(Path(directory, str(subdivision_count)), 500, objects=[OwnObject(mesh_path)], workers=1)
            print(f"rendering: {500 / (time.process_time() - start_s - preparation_s):.0f} samples/s on one core")


def score_synthetic(weights: Path, ycb: Path, store: Path) -> None:
    """Score fine-tuned weights on new renders of the scans, and compare their hand scores with lcp-plus-tiny's.

    Args:
        weights: The fine-tuned weights file.
        ycb: A directory with scans/NAME/textured.obj.
        store: The store of the renders, which is generated if it is missing.
    """
    objects = [OwnObject(ycb / "scans" / scan / "textured.obj", name) for name, scan in SCAN_DIRECTORIES.items()]
    test_store, tuned_weights = generate_store(store, SAMPLE_COUNT, SEED, objects=objects), Weights.load(weights)
    print(format_scores_text(evaluate(test_store, tuned_weights)), end="\n\n")
    for title, scored_weights in (("pretrained", Weights.load("lcp-plus-tiny")), ("fine-tuned", tuned_weights)):
        scores = evaluate(test_store, replace(scored_weights, objects={}))
        print(f"{title}, hands only: MPJPE {scores['mpjpe_mm']:.1f} mm, PA-MPJPE {scores['pa_mpjpe_mm']:.1f} mm")
    for title, decisions in classify_presence(test_store, PosePredictor(tuned_weights)).items():
        print(f"{title}: {100 * np.mean(decisions):.1f}% of {len(decisions)}")


def classify_presence(store: Store, predictor: PosePredictor) -> dict[str, list[bool]]:
    """Return the hand and object detection decisions in a center crop of each sample, split by the ground truth.

    The queried object is the sample's own. Samples without one cycle through the objects of `store`.
    """
    decisions, config = defaultdict(list), DetectionConfig()
    object_names, class_names = list(store.objects), sorted(predictor.weights.objects)
    for indices in batched(range(len(store)), 32, strict=False):
        samples = [store[index] for index in indices]
        box_points_px = {"object": compute_box_edge_points(len(samples[0].image) * np.array([0.18, 0.18, 0.82, 0.82]))}
        names = [
            sample.object.name if sample.object else object_names[index % len(object_names)]
            for index, sample in zip(indices, samples, strict=True)
        ]
        raw = predictor.forward(predictor.preprocess([CropRegion(x.image, x.K, box_points_px) for x in samples]))
        class_scores = softmax(raw.get_branch_outputs("object")["class_logits"], axis=1)
        hands = predictor.decode_hands(raw, "hand")
        for sample, name, hand, scores in zip(samples, names, hands, class_scores, strict=True):
            assert hand.score is not None
            decisions[f"hand {'recall' if sample.hands else 'false positive rate'}"].append(
                hand.score >= config.min_hand_score
            )
            decisions[f"object {'recall' if sample.object else 'false positive rate'}"].append(
                scores[class_names.index(name)] >= config.min_object_search_score
            )
    return dict(sorted(decisions.items()))


def score_real(weights: Path, ycb: Path, photos: Path) -> None:
    """Score the mustard bottle's pose in a DexYCB frame, given its box and K, and the hands in real photos.

    Args:
        weights: The fine-tuned weights file.
        ycb: A directory with points/006_mustard_bottle.xyz.
        photos: A directory with that frame in dexycb/, and hands/labels.json, whose photos at even indices are scored.
    """
    estimator, frame_directory = Estimator.load(weights), photos / "dexycb"
    intrinsics = yaml.load(next(frame_directory.glob("*.yml")).read_bytes(), yaml.BaseLoader)["color"]
    K = [float(intrinsics[key]) for key in ("fx", "fy", "ppx", "ppy")]
    object_result = estimator(frame_directory / "color.jpg", object="mustard", object_box=BOTTLE_BOX_PX, K=K).object
    assert object_result is not None
    T_target = np.vstack([np.load(frame_directory / "labels.npz")["pose_y"][0], [0, 0, 0, 1]])
    T_predicted = object_result.T_cam_obj @ np.linalg.inv(T_POINTS_SCAN)
    points_m = np.loadtxt(ycb / "points/006_mustard_bottle.xyz")
    diameter_mm = 1000 * replace(estimator.weights.objects["mustard"], points_m=points_m).true_diameter_m
    for name, compute_error in (("ADD-S", metrics.add_s_mm), ("ADD", metrics.add_mm)):
        error_mm = compute_error(*map(torch.tensor, (points_m, T_predicted, T_target))).item()
        print(f"{name} {error_mm:.1f} mm, {error_mm / diameter_mm:.1%} of {diameter_mm:.0f} mm")
    labels = read_labeled_images(photos / "hands/labels.json")[::2]
    for title, scored_estimator in (("pretrained", Estimator.load("lcp-plus-tiny")), ("fine-tuned", estimator)):
        print(title, score_photos(scored_estimator, labels)["all"])


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"meshes": time_meshes, "synthetic": score_synthetic, "real": score_real})
