// Assembles the views and synchronizes them with the traits. A hover preview is never sent to the kernel.
import { createHtmlElement, setText } from "./dom.js";
import { createLegend } from "./legend.js";
import { createOccluderView } from "./occluder.js";
import { createMapsView } from "./panels.js";
import { createImageView } from "./image.js";
import { createQueryList } from "./queries.js";
import { deserializeScene } from "./deserialize.js";

const TRAITS = ["query", "head", "layer", "model", "all_branches", "occluder", "_error_message"];

/** `traits` is an anywidget model, or anything with its get, set, save_changes, on and off. */
export async function render({ model: traits, el }) {
  const initialMessage = traits.get("_serialized_scene");
  let scene = await deserializeScene(initialMessage);
  let unoccludedScene = scene.occluder ? null : scene;
  const previews = { query: null, head: null };
  const controls = {
    preview(name, value) {
      if (previews[name] === value) return;
      previews[name] = value;
      update();
    },
    select(name, value) {
      if (name in previews) previews[name] = null;
      traits.set(name, value);
      traits.save_changes();
      update();
    },
    togglePin: (query) => controls.select("query", query === traits.get("query") ? null : query),
  };

  const occluder = createOccluderView(scene, controls);
  const notes = createHtmlElement("div", { class: "lcp-notes", role: "status" });
  const imageView = createImageView(scene, controls, occluder, notes);
  const list = createQueryList(scene, controls);
  let maps = createMapsView(scene, controls);

  const createButton = (text, onclick) => createHtmlElement("button", { type: "button", onclick }, text);
  const branches = [...new Set(scene.branchByQuery.values())];
  const branchesButton = createButton(branches.join(" beside "), () =>
    controls.select("all_branches", !traits.get("all_branches")),
  );
  const poseButtons = scene.models.map(({ label }) => createButton(label, () => controls.select("model", label)));
  const poseSwitch = createHtmlElement(
    "span",
    { class: "lcp-switch" },
    createHtmlElement("span", { class: "lcp-muted" }, "Pose"),
    poseButtons,
  );
  const title = createHtmlElement("strong", { class: "lcp-title", "aria-live": "polite" });
  const hint = createHtmlElement("span", { class: "lcp-muted lcp-hint" });
  const tools = createHtmlElement(
    "div",
    { class: "lcp-tools" },
    poseButtons.length > 1 ? poseSwitch : null,
    branches.length > 1 ? branchesButton : null,
    traits.get("_can_rerun") ? occluder.button : null,
  );
  const keyboardHelp = "Queries. Arrow keys move, Enter pins, Escape shows the mean.";
  const picker = createHtmlElement(
    "div",
    { class: "lcp-picker", tabindex: 0, role: "application", "aria-label": keyboardHelp, onkeydown: list.onKey },
    imageView.element,
    list.element,
  );
  picker.addEventListener("blur", () => controls.preview("query", null));
  const root = createHtmlElement(
    "div",
    { class: "lcp-explorer", "data-lm-suppress-shortcuts": true }, // otherwise JupyterLab handles the arrow keys
    createHtmlElement("header", {}, title, hint, tools),
    createHtmlElement("div", { class: "lcp-body" }, picker, maps.element),
    createLegend(scene, traits.get("_can_rerun")),
  );

  function update() {
    const state = Object.fromEntries(TRAITS.map((name) => [name, traits.get(name) ?? null]));
    state.pinned = state.query;
    state.query = previews.query ?? state.query;
    state.head = previews.head === "mean" ? null : (previews.head ?? state.head);
    state.branch = scene.branchByQuery.get(state.query) ?? branches[0];

    setText(title, state.query ?? "all queries");
    if (state.query === null) setText(hint, "hover a point, or use the list");
    else if (state.query === state.pinned) setText(hint, "pinned · hover another point, or use the arrow keys");
    else setText(hint, "click or Enter to pin");
    branchesButton.ariaPressed = state.all_branches;
    poseButtons.forEach((pose, i) => (pose.ariaPressed = scene.models[i].label === state.model));
    root.ariaBusy = !state._error_message && String(state.occluder) !== String(scene.occluder);
    const noteLines = scene.models
      .filter(({ note }) => note)
      .map(({ label, note }) => (label ? `${label}: ${note}` : note));
    setText(notes, state._error_message || noteLines.join("\n"));
    imageView.update(state, scene, unoccludedScene);
    occluder.update(state, scene);
    list.update(state);
    maps.update(state);
  }

  async function reloadScene() {
    const message = traits.get("_serialized_scene");
    const nextScene = await deserializeScene(message);
    if (message !== traits.get("_serialized_scene")) return; // a newer message is being deserialized
    scene = nextScene;
    if (!scene.occluder) unoccludedScene = scene;
    const previousElement = maps.element;
    const focus = previousElement.querySelector(":focus")?.dataset.focus;
    maps = createMapsView(scene, controls);
    previousElement.replaceWith(maps.element);
    update();
    [...maps.element.querySelectorAll("button")].find((candidate) => candidate.dataset.focus === focus)?.focus();
  }

  const listeners = [["change:_serialized_scene", reloadScene], ...TRAITS.map((name) => [`change:${name}`, update])];
  for (const [event, listener] of listeners) traits.on(event, listener);
  update();
  el.append(root);
  if (initialMessage !== traits.get("_serialized_scene")) reloadScene();
  return () => listeners.forEach(([event, listener]) => traits.off(event, listener));
}

export default { render };
