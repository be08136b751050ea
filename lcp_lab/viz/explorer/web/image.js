// The image with the predicted pose, whose points select queries.
import { createHtmlElement, getPointerPosition, createMarker, createSvgElement, formatViewBox } from "./dom.js";
import { createImageCanvas } from "./heatmap.js";

const IMAGE_CANVAS_PX = 768;
const HIT_RADIUS = 0.07; // the maximum distance from the pointer to a point, as a fraction of the view

function createPoseLines(model) {
  return model.lines.map((names) => {
    const [start, end] = names.map((name) => model.points.get(name));
    return createSvgElement("path", { d: `M${start.xy}L${end.xy}`, stroke: end.color, "data-end": end.name });
  });
}

export function createImageView(scene, controls, occluder, notes) {
  const view = scene.imageView;
  const side = view[2] - view[0];
  const unoccludedPose = createSvgElement("g", { class: "lcp-unoccluded-pose" });
  const pose = createSvgElement("g", { class: "lcp-pose" });
  const marker = createMarker(view, 0.026);
  const overlay = createSvgElement(
    "svg",
    { viewBox: formatViewBox(view) },
    occluder.element,
    unoccludedPose,
    pose,
    marker.element,
  );
  const element = createHtmlElement(
    "div",
    { class: "lcp-photo" },
    createImageCanvas(scene, view, IMAGE_CANVAS_PX),
    overlay,
    notes,
  );
  let drawnModel;

  function findNearestQuery(event) {
    const [x, y] = getPointerPosition(overlay, event);
    let [nearestName, minDistance] = [null, HIT_RADIUS * side];
    for (const { name, xy } of drawnModel.points.values()) {
      const distance = Math.hypot(xy[0] - x, xy[1] - y);
      if (distance < minDistance && scene.branchByQuery.has(name)) [nearestName, minDistance] = [name, distance];
    }
    return nearestName;
  }

  overlay.addEventListener("pointermove", (event) => {
    if (event.buttons) return;
    const query = findNearestQuery(event);
    overlay.classList.toggle("lcp-near", query !== null);
    controls.preview("query", query);
  });
  overlay.addEventListener("pointerleave", () => controls.preview("query", null));
  overlay.addEventListener("click", (event) => {
    const query = findNearestQuery(event);
    if (query !== null && !occluder.wasDragged()) controls.togglePin(query);
  });

  /** With an occluder, also draw the pose of `unoccludedScene`, dashed. */
  function update(state, currentScene, unoccludedScene) {
    const getPoseModel = ({ models }) => models.find(({ label }) => label === state.model) ?? models[0];
    if (drawnModel !== getPoseModel(currentScene)) {
      drawnModel = getPoseModel(currentScene);
      const dots = [...drawnModel.points.values()].map(({ name, xy: [cx, cy], color }) =>
        createSvgElement("circle", { cx, cy, r: 0.012 * side, fill: color, "data-point": name }),
      );
      pose.replaceChildren(...createPoseLines(drawnModel), ...dots);
      unoccludedPose.replaceChildren(
        ...(currentScene.occluder && unoccludedScene ? createPoseLines(getPoseModel(unoccludedScene)) : []),
      );
    }
    for (const shape of pose.children) {
      const branch = scene.branchByQuery.get(shape.dataset.point ?? shape.dataset.end) ?? state.branch;
      shape.classList.toggle("lcp-other-branch", branch !== state.branch);
    }
    marker.moveTo(drawnModel.points.get(state.query));
  }
  return { element, update };
}
