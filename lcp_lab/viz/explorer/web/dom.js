// DOM helpers. Strings always become text nodes, so no label is parsed as markup.

function populateElement(element, attributes, children) {
  setAttributes(element, attributes);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
}

export function createHtmlElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Set the text of `element` only if it changed, which avoids a relayout and a screen reader announcement. */
export function setText(element, text) {
  if (element.textContent === text) return;
  if (element.firstChild && text) element.firstChild.data = text;
  else element.textContent = text;
}

export function getRectAttributes([x1, y1, x2, y2]) {
  return { x: x1, y: y1, width: x2 - x1, height: y2 - y1 };
}

export function formatViewBox(box) {
  return Object.values(getRectAttributes(box)).join(" ");
}

/** Return the position of a pointer `event` in the view box units of the SVG `element`. */
export function getPointerPosition(element, event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());
  return [x, y];
}

/** Create the ring around the displayed query's point. `radius` is a fraction of `view`. */
export function createMarker(view, radius) {
  const r = radius * (view[2] - view[0]);
  const element = createSvgElement(
    "g",
    { class: "lcp-ring" },
    createSvgElement("circle", { r }),
    createSvgElement("circle", { r }),
  );
  function moveTo(point) {
    element.style.display = point ? "" : "none";
    if (point) element.setAttribute("transform", `translate(${point.xy})`);
  }
  return { element, moveTo };
}

export const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
