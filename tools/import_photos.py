"""Write a store from a directory of images with 2D hand labels (docs/model-card.md describes the layout)."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from data_prep.io.images import load_rgb
from data_prep.own import write_samples
from data_prep.sample import HandLabel, Sample


def is_held_out(record: dict[str, Any]) -> bool:
    """Return whether `record` is in the third of the hand-free images that is held out to count false positives."""
    return record["no_hand"] and zlib.crc32(record["origin"].encode()) % 3 == 0


def build_samples(directory: Path, record: dict[str, Any]) -> Iterator[Sample]:
    """Yield one sample for each hand that has joints, since a sample holds one hand per side, and one for the boxes."""
    image, hands = load_rgb(directory / record["file"]), record["hands"]

    def get_other_boxes(included_hands: list[dict[str, Any]]) -> np.ndarray:
        return np.array([x["box_px"] for x in hands if x not in included_hands] + record["other_hand_boxes_px"])

    for index, hand in enumerate(hands):
        if hand["quality"] == "joints":
            labels = {hand["side"]: HandLabel(joints_px=np.array(hand["joints_px"]))}
            yield Sample.from_image(image, f"{record['file']}#{index}", labels, ignore_boxes_px=get_other_boxes([hand]))
    box_only_hands = [hand for hand in hands if hand["quality"] == "box"]
    if box_only_hands or record["no_hand"]:
        boxes_px = np.array([hand["box_px"] for hand in box_only_hands])
        yield Sample.from_image(
            image, record["file"], {}, hand_boxes_px=boxes_px, ignore_boxes_px=get_other_boxes(box_only_hands)
        )


def main(directory: Path, /, output_directory: Annotated[Path, tyro.conf.arg(name="out")]) -> None:
    """Convert DIRECTORY/labels.json and its images to a store."""
    records = [x for x in json.loads((directory / "labels.json").read_bytes()) if not is_held_out(x)]
    samples = (sample for record in records for sample in build_samples(directory, record))
    store = write_samples(output_directory, samples)
    print(f"{len(store):,} samples in {output_directory}")


if __name__ == "__main__":
    tyro.cli(main)
