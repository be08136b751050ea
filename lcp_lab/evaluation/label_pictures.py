"""Visualization of a store's labels on its images, to verify that a dataset was converted correctly."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from jaxtyping import UInt8
from numpy import ndarray

from data_prep.crop_config import CropConfig
from data_prep.sample import Sample
from data_prep.store.store import Store
from lcp_core.geometry.boxes import Box, get_box_corners
from lcp_core.geometry.camera import project_points, transform_points
from lcp_lab.evaluation.protocols import compute_target_hand, load_label_hand_models
from lcp_lab.viz.meshes import HAND_RGB, OBJECT_RGB, Mesh
from lcp_lab.viz.overlay import draw_overlay

IGNORED_RGB = (160, 160, 160)


def draw_labels(store: Store, indices: Sequence[int], size_px: int = 256) -> UInt8[ndarray, "rows columns 3"]:
    """Draw a column for each of `indices`: a crop of `size_px` around the labels, and below it the labeled crop."""
    hand_models, crop_config, columns = load_label_hand_models(store), CropConfig(size_px, margin=1.2), []
    for sample in (store[index] for index in indices):
        boxes = list(_list_boxes(sample))
        point_sets = [
            points_px
            for side in sample.hands
            for points_px in crop_config.compute_box_points(sample, side, store.objects).values()
        ]
        point_sets += [get_box_corners(box_px) for box_px, _ in boxes]
        image_corners_px = get_box_corners(np.array([0, 0, *sample.image.shape[1::-1]]))
        crop, _ = crop_config.make_crop({"all": np.vstack(point_sets or [image_corners_px])}, sample.K, "right")
        image, K, meshes, joints_px, keypoints_px = crop.warp(sample.image), crop.H_crop_photo @ sample.K, [], [], None
        for side, label in sample.hands.items():
            if (vertices := compute_target_hand(label, hand_models[side]).vertices_cam_m) is not None:
                meshes.append(Mesh(side, vertices.numpy(), hand_models[side].faces.numpy(), HAND_RGB))
            if label.has_all_joints:
                joints_px.append(project_points(label.joints_cam_m, K))
            elif label.joints_px is not None:
                joints_px.append(crop.from_photo(label.joints_px))
        if sample.object:
            rigid_object, T_cam_obj = store.objects[sample.object.name], sample.object.T_cam_obj
            vertices_cam_m = transform_points(T_cam_obj, rigid_object.vertices_m)
            meshes.append(Mesh(rigid_object.name, vertices_cam_m, rigid_object.faces, OBJECT_RGB))
            keypoints_px = project_points(transform_points(T_cam_obj, rigid_object.keypoints_m), K)
        overlay = draw_overlay(image, K, meshes, joints_px, keypoints_px)
        for box_px, rgb in boxes:
            cv2.polylines(overlay, [crop.from_photo(get_box_corners(box_px)).round().astype(np.int32)], True, rgb, 2)
        columns.append(np.vstack([image, overlay]))
    return np.hstack(columns)


def _list_boxes(sample: Sample) -> Iterator[tuple[Box, tuple[int, int, int]]]:
    """Yield the box and color of each hand that has no 3D joints, and of each ignored region."""
    yield from ((x.box_px, HAND_RGB) for x in sample.hands.values() if x.box_px is not None and not x.has_3d_joints)
    for boxes_px, rgb in ((sample.hand_boxes_px, HAND_RGB), (sample.ignore_boxes_px, IGNORED_RGB)):
        yield from ((box_px, rgb) for box_px in (() if boxes_px is None else boxes_px))
