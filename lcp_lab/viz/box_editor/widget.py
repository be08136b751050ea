"""A Jupyter widget with draggable boxes on an image, and an upload button. It is independent of the model."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import cv2
import numpy as np
import traitlets
from jaxtyping import UInt8
from numpy import ndarray
from PIL import Image

from data_prep.io.images import DecodedImage, decode_image_file, encode_image
from lcp_core.errors import InputError
from lcp_lab.viz.meshes import HAND_RGB, OBJECT_RGB

MAX_DISPLAY_SIZE_PX = 1024
MAX_UPLOAD_BYTES = 500_000_000


class BoxEditor(anywidget.AnyWidget):
    """A subclass implements `load`, `reset` and observers of the traits, and responds with `show_image`."""

    _esm = Path(__file__).with_name("editor.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("editor.css").read_text(encoding="utf-8")

    boxes = traitlets.List(
        traitlets.Dict(),
        help='Each has `kind` ("hand" or "object") and `box_px`, in image pixels. A hand may have a `side`.',
    ).tag(sync=True)
    object = traitlets.Unicode(None, allow_none=True, help="The object name selected in the dropdown.").tag(sync=True)
    status = traitlets.Unicode("Choose a photo, or drop one here.", help="The text below the image.").tag(sync=True)

    _objects = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _jpeg = traitlets.Bytes().tag(sync=True)
    _size_px = traitlets.List(traitlets.Int()).tag(sync=True)
    _labels = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _has_error = traitlets.Bool().tag(sync=True)
    _response_count = traitlets.Int(help="The page leaves its busy state when this changes.").tag(sync=True)
    _max_upload_bytes = traitlets.Int(MAX_UPLOAD_BYTES).tag(sync=True)

    def __init__(self, objects: Sequence[str], **traits: Any) -> None:
        super().__init__(_objects=list(objects), **traits)
        self._upload = io.BytesIO()
        self.on_msg(self._handle_message)

    def load(self, photo: DecodedImage) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        raise NotImplementedError

    def show_image(
        self, image: UInt8[ndarray, "h w 3"], size_px: Sequence[int], labels: Sequence[str], status: str
    ) -> None:
        """Display `image`, a scaled `size_px` photo, with one of `labels` per box. A hand's starts with its side."""
        scale = min(1, MAX_DISPLAY_SIZE_PX / max(image.shape))
        size = [max(1, round(scale * side)) for side in image.shape[1::-1]]
        self._jpeg = encode_image(cv2.resize(image, size, interpolation=cv2.INTER_AREA), ".jpg")
        self._size_px, self._labels, self.status, self._has_error = list(size_px), list(labels), status, False

    @contextmanager
    def handle_request(self) -> Iterator[None]:
        """Sync the block's trait changes in one message, and display any exception, which Jupyter would only log."""
        with self.hold_sync():
            try:
                yield
            except Exception as error:
                self.status, self._has_error = str(error) or type(error).__name__, True
                if not isinstance(error, InputError):
                    raise
            finally:
                self._response_count += 1

    def still(self) -> Image.Image:
        """Render the current view, for viewers without JavaScript."""
        if not self._jpeg:
            raise InputError("no photo is loaded")
        image = np.array(Image.open(io.BytesIO(self._jpeg)))
        for box, label in zip(self.boxes, self._labels, strict=False):
            scale = image.shape[1] / self._size_px[0]
            x1, y1, x2, y2 = np.round((np.array(box["box_px"]) + 0.5) * scale - 0.5).astype(int).tolist()
            rgb = OBJECT_RGB if box["kind"] == "object" else HAND_RGB
            cv2.rectangle(image, (x1, y1), (x2, y2), rgb, 2)
            for color, shift_px in ((0, 0, 0), 1), (rgb, 0):
                origin = max(x1, 0) + shift_px, max(y1 - 6, 14) + shift_px
                cv2.putText(image, label, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, color, 1, cv2.LINE_AA)
        return Image.fromarray(image)

    def _handle_message(self, _: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """Handle a `message` from the page. A file arrives in chunks, since the server drops messages over 10 MB."""
        match message:
            case {"action": "chunk", "offset": offset}:
                self._upload = self._upload if offset else io.BytesIO()
                self._upload.write(buffers[0])
            case {"action": "open", "name": name}:
                file, self._upload = self._upload, io.BytesIO()
                with self.handle_request():
                    self.load(decode_image_file(file, name))
            case {"action": "reset"}:
                with self.handle_request():
                    self.reset()
