// The legend: the color scale of all maps, and the other symbols.
import { createHtmlElement } from "./dom.js";

export function createLegend(scene, canRerun) {
  const { colors, ticks, opacity } = scene.scale;
  const blendedColors = colors.map((rgb) => `rgb(${rgb.map((value) => opacity * value + (1 - opacity) * 128)})`);
  const tickLabels = ticks.map((tick, i) =>
    createHtmlElement(tick === "uniform" ? "b" : "span", { style: `left: ${(100 * i) / (ticks.length - 1)}%` }, tick),
  );
  return createHtmlElement(
    "footer",
    { class: "lcp-legend" },
    createHtmlElement("span", {}, "Weight on a cell"),
    createHtmlElement(
      "div",
      { class: "lcp-scale", style: `background: linear-gradient(to right, ${blendedColors})` },
      tickLabels,
    ),
    createHtmlElement("span", {}, createHtmlElement("i", { class: "lcp-masked" }), "masked"),
    scene.parts &&
      createHtmlElement(
        "span",
        {},
        createHtmlElement("i", { class: "lcp-uniform" }),
        "fraction of the weight (if uniform)",
      ),
    canRerun
      ? createHtmlElement(
          "span",
          {},
          createHtmlElement("i", { class: "lcp-unoccluded-key" }),
          "pose without the occluder",
        )
      : null,
    createHtmlElement("p", {}, scene.caption),
  );
}
