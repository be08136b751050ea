// The query list and its keyboard navigation.
import { ARROW_DIRECTIONS, createHtmlElement } from "./dom.js";

export function createQueryList(scene, controls) {
  const rows = scene.rows.map((row) => row.queries.map(({ name }) => name));
  const names = rows.flat();
  const options = new Map();
  let displayedQuery = null;

  function createOption({ name, text }) {
    const attributes = {
      role: "option",
      title: name,
      "aria-label": name,
      onpointerenter: () => controls.preview("query", name),
      onclick: () => controls.togglePin(name),
    };
    options.set(name, createHtmlElement("span", attributes, text));
    return options.get(name);
  }

  const onpointerleave = () => controls.preview("query", null);
  const element = createHtmlElement(
    "div",
    { class: "lcp-queries", role: "listbox", "aria-label": "Queries", onpointerleave },
    scene.rows.flatMap(({ heading, queries }) => [
      createHtmlElement("span", { class: "lcp-muted", "aria-hidden": true }, heading),
      createHtmlElement("div", { role: "group", "aria-label": heading }, queries.map(createOption)),
    ]),
  );

  function findNeighbor([dx, dy]) {
    if (displayedQuery === null) return names[0];
    if (dx) return names[(names.indexOf(displayedQuery) + dx + names.length) % names.length];
    const row = rows.findIndex((queries) => queries.includes(displayedQuery));
    const next = rows[(row + dy + rows.length) % rows.length];
    return next[Math.min(rows[row].indexOf(displayedQuery), next.length - 1)];
  }

  function onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    if (event.key in ARROW_DIRECTIONS) controls.preview("query", findNeighbor(ARROW_DIRECTIONS[event.key]));
    else if (event.key === "Enter") controls.select("query", displayedQuery);
    else if (event.key === "Escape") controls.select("query", null);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  function update(state) {
    displayedQuery = state.query;
    for (const [name, option] of options) {
      option.classList.toggle("lcp-shown", name === displayedQuery);
      if (option.ariaSelected !== String(name === state.pinned)) option.ariaSelected = name === state.pinned;
    }
  }
  return { element, onKey, update };
}
