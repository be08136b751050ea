// The occluder: a gray box that can be dragged over the image.
//
// Every move sets the `occluder` trait. Jupyter's widget model keeps one change in flight and merges the rest, so the
// models run only on the newest position, however slow they are.
import {
  ARROW_DIRECTIONS,
  createHtmlElement,
  getPointerPosition,
  getRectAttributes,
  setAttributes,
  createSvgElement,
} from "./dom.js";

const INITIAL_SIDE = 0.26; // these three are fractions of the view
const MIN_SIDE = 0.06;
const KEY_STEP = 0.03;

const clamp = (value, low, high) => Math.max(Math.min(value, high), low);

export function createOccluderView(scene, controls) {
  const view = scene.imageView;
  const side = view[2] - view[0];
  const body = createSvgElement("rect", { fill: `rgb(${Array(3).fill(scene.occluderGray)})` });
  const handle = createSvgElement("rect", { class: "lcp-handle" });
  const label = "Occluder. Arrow keys move it, and resize it with Shift.";
  const attributes = { class: "lcp-occluder", tabindex: 0, role: "application", "aria-label": label };
  const element = createSvgElement("g", attributes, body, handle);
  const button = createHtmlElement("button", { type: "button", onclick: toggleOccluder }, "Occluder");
  let box = null;
  let point;
  let drag = null;
  let dragged = false;

  function setBox(...corners) {
    controls.select(
      "occluder",
      corners.map((value) => Math.round(10 * value) / 10),
    );
  }

  function moveOrResize([x1, y1, x2, y2], dx, dy, resize) {
    if (resize) {
      const minSide = MIN_SIDE * side;
      return setBox(x1, y1, clamp(x2 + dx, x1 + minSide, view[2]), clamp(y2 + dy, y1 + minSide, view[3]));
    }
    const offsetX = clamp(dx, view[0] - (x1 + x2) / 2, view[2] - (x1 + x2) / 2);
    const offsetY = clamp(dy, view[1] - (y1 + y2) / 2, view[3] - (y1 + y2) / 2);
    setBox(x1 + offsetX, y1 + offsetY, x2 + offsetX, y2 + offsetY);
  }

  function toggleOccluder() {
    if (box) return controls.select("occluder", null);
    const [x, y] = point?.xy ?? [view[0] + side / 2, view[1] + side / 2];
    const half = (INITIAL_SIDE * side) / 2;
    moveOrResize([x - half, y - half, x + half, y + half], 0, 0, false);
  }

  setAttributes(element, {
    onpointerdown(event) {
      drag = { from: getPointerPosition(element, event), box, resize: event.target === handle };
      element.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (!drag) return;
      const [x, y] = getPointerPosition(element, event);
      dragged = true;
      moveOrResize(drag.box, x - drag.from[0], y - drag.from[1], drag.resize);
    },
    onlostpointercapture() {
      drag = null;
      setTimeout(() => (dragged = false)); // after the click that ends the drag
    },
    onkeydown(event) {
      if (!(event.key in ARROW_DIRECTIONS)) return;
      event.preventDefault();
      event.stopPropagation();
      moveOrResize(box, ...ARROW_DIRECTIONS[event.key].map((direction) => direction * KEY_STEP * side), event.shiftKey);
    },
  });

  function update(state, currentScene) {
    box = state.occluder;
    point = currentScene.models.find(({ label }) => label === state.model)?.points.get(state.query);
    button.ariaPressed = box !== null;
    element.style.display = box ? "" : "none";
    element.closest("svg").style.touchAction = box ? "none" : "";
    if (!box) return;
    const handleRadius = 0.02 * side;
    setAttributes(body, getRectAttributes(box));
    setAttributes(
      handle,
      getRectAttributes([box[2] - handleRadius, box[3] - handleRadius, box[2] + handleRadius, box[3] + handleRadius]),
    );
  }
  return { element, button, update, wasDragged: () => dragged };
}
