// The maps: a row of layers for each model and branch, and thumbnails of one layer's heads.
import { createHtmlElement, getRectAttributes, createMarker, setText, createSvgElement, formatViewBox } from "./dom.js";
import { createPainterFactory } from "./heatmap.js";
import { getMap } from "./deserialize.js";

const PANEL_PX = 192; // the approximate maximum size on the screen
const THUMBNAIL_PX = 68;
const MAX_PIXEL_RATIO = 1.5; // canvas pixels per CSS pixel; a repaint's cost grows with its square

function createPartBars(scene, layer) {
  const bars = scene.parts.map(([name, color], part) => {
    const fill = createHtmlElement("i", { style: `background: ${color}` });
    const percentLabel = createHtmlElement("b");
    const tick = createHtmlElement("u", { style: `left: ${layer.uniformPercent[part]}%` });
    const uniformLabel = createHtmlElement(
      "small",
      { title: "under uniform attention" },
      `(${layer.uniformPercent[part]})`,
    );
    const element = createHtmlElement(
      "span",
      { "data-part": name },
      fill,
      tick,
      createHtmlElement("span", {}, name),
      percentLabel,
      uniformLabel,
    );
    return { fill, percentLabel, element };
  });
  function update(percent) {
    bars.forEach(({ fill, percentLabel }, part) => {
      fill.style.clipPath = `inset(0 ${100 - (percent?.[part] ?? 0)}% 0 0)`;
      setText(percentLabel, percent ? `${percent[part]}%` : "–");
    });
  }
  return {
    element: createHtmlElement(
      "span",
      { class: "lcp-part-bars" },
      bars.map((bar) => bar.element),
    ),
    update,
  };
}

function createPanel(scene, controls, createPainter, model, branch, layer, depth) {
  const { canvas, paint } = createPainter(layer);
  const marker = createMarker(scene.mapView, 0.03);
  const border = createSvgElement("polygon", { class: "lcp-outline", points: layer.corners });
  const occluderOutline =
    scene.occluder && createSvgElement("rect", { class: "lcp-occluder-outline", ...getRectAttributes(scene.occluder) });
  const overlay = createSvgElement(
    "svg",
    { viewBox: formatViewBox(scene.mapView) },
    border,
    occluderOutline,
    marker.element,
  );
  const partBars = scene.parts && createPartBars(scene, layer);
  const id = `${model.label} ${branch.name} ${depth}`;
  const element = createHtmlElement(
    "button",
    { type: "button", class: "lcp-panel", "data-focus": id, onclick: () => controls.select("layer", depth) },
    createHtmlElement(
      "span",
      { class: "lcp-panel-name" },
      layer.name,
      createHtmlElement("small", {}, `${layer.shape[3]}×${layer.shape[2]}`),
    ),
    createHtmlElement("span", { class: "lcp-map" }, canvas, overlay),
    partBars?.element,
  );
  function update(state, query) {
    const map = getMap(branch, layer, state.head, query);
    paint(map?.levels);
    partBars?.update(map?.percent);
    marker.moveTo(map && model.points.get(query));
  }
  return { element, update };
}

function createLayerRow(scene, controls, createPainter, model, branch) {
  const subtitle = createHtmlElement("span");
  const title = createHtmlElement(
    "div",
    { class: "lcp-row-title" },
    createHtmlElement("b", {}, model.label || branch.name),
    subtitle,
  );
  const grid = createHtmlElement("div", { class: "lcp-layers" });
  const element = createHtmlElement("section", { class: "lcp-row" }, title, grid);
  let panels;
  let paintedKey;

  function update(state) {
    const isQueryBranch = branch.name === state.branch;
    element.hidden = !isQueryBranch && !state.all_branches;
    if (element.hidden) return;
    if (!panels) {
      panels = branch.layers.map((layer, depth) =>
        createPanel(scene, controls, createPainter, model, branch, layer, depth),
      );
      grid.append(...panels.map((child) => child.element));
    }
    panels.forEach((child, depth) => (child.element.ariaPressed = isQueryBranch && depth === state.layer));
    const query = isQueryBranch ? state.query : null;
    const requestedKey = JSON.stringify([query, state.head]);
    if (paintedKey === requestedKey) return;
    paintedKey = requestedKey;
    for (const child of panels) child.update(state, query);
    if (query !== null && !branch.queries.includes(query)) setText(subtitle, `has no query “${query}”`);
    else if (!getMap(branch, branch.layers[0], state.head, query)) setText(subtitle, `has no head ${state.head}`);
    else setText(subtitle, query ?? `mean of the ${branch.queries.length} ${branch.name} queries`);
  }
  return { element, update };
}

function createHeadStrip(scene, controls, createPainter, model) {
  const title = createHtmlElement("span", { class: "lcp-muted" });
  const strip = createHtmlElement("div", { onpointerleave: () => controls.preview("head", null) });
  const element = createHtmlElement("div", { class: "lcp-heads" }, title, strip);
  let builtLayer;
  let thumbnails = [];

  function createThumbnail(layer, head) {
    const { canvas, paint } = createPainter(layer);
    const attributes = {
      type: "button",
      "aria-label": head === null ? "mean of heads" : `head ${head}`,
      "data-focus": `${model.label} head ${head}`,
      onpointerenter: () => controls.preview("head", head ?? "mean"),
      onclick: () => controls.select("head", head),
    };
    return {
      head,
      paint,
      element: createHtmlElement("button", attributes, canvas, createHtmlElement("small", {}, String(head ?? "mean"))),
    };
  }

  function update(state) {
    const branch = model.branches.find(({ name }) => name === state.branch);
    const layer = branch?.layers[state.layer];
    element.hidden = !layer;
    if (!layer) return;
    if (builtLayer !== layer) {
      builtLayer = layer;
      thumbnails = [null, ...Array(layer.heads).keys()].map((head) => createThumbnail(layer, head));
      strip.replaceChildren(...thumbnails.map((child) => child.element));
      title.replaceChildren(
        createHtmlElement("b", {}, model.label || branch.name),
        createHtmlElement("span", {}, `${layer.name} heads`),
      );
    }
    for (const { head, paint, element: button } of thumbnails) {
      paint(getMap(branch, layer, head, state.query)?.levels);
      button.ariaPressed = head === state.head;
    }
  }
  return { element, update };
}

export function createMapsView(scene, controls) {
  const pixelRatio = Math.min(Math.max(devicePixelRatio, 1), MAX_PIXEL_RATIO);
  const [large, small] = [PANEL_PX, THUMBNAIL_PX].map((size) =>
    createPainterFactory(scene, Math.round(pixelRatio * size)),
  );
  const views = [
    ...scene.models.flatMap((model) =>
      model.branches.map((branch) => createLayerRow(scene, controls, large, model, branch)),
    ),
    ...scene.models.map((model) => createHeadStrip(scene, controls, small, model)),
  ];
  const depth = Math.max(...scene.models.flatMap((model) => model.branches.map((branch) => branch.layers.length)));
  const element = createHtmlElement(
    "div",
    { class: "lcp-maps", style: `--depth: ${depth}` },
    views.map((view) => view.element),
  );
  return { element, update: (state) => views.forEach((view) => view.update(state)) };
}
