"""One camera's calibration in several file formats, and a reference implementation of lens distortion."""

import json

import cv2
import numpy as np

from lcp_core.geometry.camera import make_intrinsics

K = make_intrinsics(500, 510, 325, 236)
BARREL_COEFFICIENTS = (-0.28, 0.07, 0.002, -0.001, 0.0)

ROS_YAML = """image_width: 640
image_height: 480
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 325, 0, 510, 236, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.28, 7e-2, 2e-3, -0.001, 0]
projection_matrix:
  rows: 3
  cols: 4
  data: [400, 0, 320, 0, 0, 400, 240, 0, 0, 0, 1, 0]
"""
LEGACY_OPENCV_YAML = """%YAML:1.0
---
cameraResolution: [ 640, 480 ]
cameraMatrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 5.0e+02, 0., 325., 0., 510.,
       236., 0., 0., 1. ]
dist_coeffs: !!opencv-matrix
   rows: 1
   cols: 5
   dt: d
   data: [ -2.8e-01, 0.07, 0.002, -0.001, 0. ]
"""
ROS_TOPIC_YAML = f"height: 480\nwidth: 640\nd: {list(BARREL_COEFFICIENTS)}\nk: {K.ravel().tolist()}\n---\n"
NESTED_LIST_JSON = json.dumps({"mtx": K.tolist(), "dist": [BARREL_COEFFICIENTS], "image_size": [640, 480]}, indent="\t")


def write_calibration(path, K=K, coefficients=BARREL_COEFFICIENTS, size_px=(640, 480), **extra_entries):
    """Write `path` with `cv2.FileStorage`, using the keys of OpenCV's calibration sample, and return it."""
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Wed Jan  6 10:00:00 2027")
    storage.writeComment("flags: +fix_k4 +fix_k5")
    size_entries = {"image_width": size_px[0], "image_height": size_px[1]} if size_px else {}
    camera_entries = {"camera_matrix": K, "distortion_coefficients": np.array([coefficients]).T}
    for name, value in (size_entries | extra_entries | camera_entries).items():
        storage.write(name, value)
    storage.release()
    return path


def project_with_distortion(points_cam, K, distortion):
    """Project `points_cam` by OpenCV's documented formulas for `distortion`, without calling OpenCV."""
    x, y = (points_cam[:, :2] / points_cam[:, 2:]).T
    r2 = x * x + y * y
    if distortion.model == "fisheye":
        angle_rad = np.arctan(np.sqrt(r2))
        gain = angle_rad * np.polyval([*distortion.coefficients[::-1], 1], angle_rad**2) / np.sqrt(r2)
        return np.column_stack([x * gain, y * gain]) * K.diagonal()[:2] + K[:2, 2]
    k1, k2, p1, p2, k3, k4, k5, k6 = (*distortion.coefficients, 0, 0, 0)[:8]
    gain = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
    distorted_xy = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return np.column_stack(distorted_xy) * K.diagonal()[:2] + K[:2, 2]
