// Heatmap rendering. Each pixel's cell is computed once, so a repaint is one lookup per pixel.
import { createHtmlElement, getRectAttributes } from "./dom.js";

/** Create a canvas with the region `view` of the image. It is black outside the image, like the network's input. */
export function createImageCanvas(scene, view, size, occluder = null) {
  const canvas = createHtmlElement("canvas", { width: size, height: size });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillRect(0, 0, size, size);
  context.scale(size / (view[2] - view[0]), size / (view[3] - view[1]));
  context.translate(-view[0], -view[1]);
  context.imageSmoothingQuality = "high";
  const imageRect = Object.values(getRectAttributes(scene.imageBox));
  context.drawImage(scene.image, ...imageRect);
  if (occluder) {
    context.rect(...imageRect);
    context.clip();
    context.fillStyle = `rgb(${Array(3).fill(scene.occluderGray)})`;
    context.fillRect(...Object.values(getRectAttributes(occluder)));
  }
  return canvas;
}

/** Pack an opaque pixel as a canvas stores it on a little-endian machine. */
const packPixel = (r, g, b) => (255 << 24) | (b << 16) | (g << 8) | r;

/** Return a function from a layer to a canvas of `size` and a `paint(levels)` function for it. */
export function createPainterFactory(scene, size) {
  const imageContext = createImageCanvas(scene, scene.mapView, size, scene.occluder).getContext("2d");
  const rgba = imageContext.getImageData(0, 0, size, size).data;
  const computeLuma = (_, i) => 0.299 * rgba[4 * i] + 0.587 * rgba[4 * i + 1] + 0.114 * rgba[4 * i + 2];
  const gray = new Uint8Array(size * size).map(computeLuma);
  const { colors, opacity } = scene.scale;
  const weightedColors = Int32Array.from(
    colors.filter((_, level) => level % scene.stride === 0),
    (rgb) => packPixel(...rgb.map((value) => opacity * value)),
  );
  const weightedGrays = Int32Array.from({ length: 256 }, (_, value) => Math.floor((1 - opacity) * value) * 0x010101);
  const layouts = new Map();

  /** Return each pixel's cell index, or -1 outside the map and the mask, and the background to show there. */
  function computeLayout(layer) {
    const [, , height, width] = layer.shape;
    const [[a, b, c], [d, e, f], [g, h, k]] = layer.H_map_photo;
    const [left, top, right] = scene.mapView;
    const step = (right - left) / size;
    const cells = new Int32Array(size * size).fill(-1);
    const background = new Int32Array(size * size);
    const hatchPeriod = Math.max(6, Math.round(size / 22));
    for (let i = 0; i < cells.length; i++) {
      const pixelX = i % size;
      const pixelY = (i - pixelX) / size;
      const x = left + (pixelX + 0.5) * step;
      const y = top + (pixelY + 0.5) * step;
      const w = g * x + h * y + k;
      const column = Math.floor((a * x + b * y + c) / w + 0.5);
      const row = Math.floor((d * x + e * y + f) / w + 0.5);
      let value = gray[i];
      if (column >= 0 && column < width && row >= 0 && row < height) {
        if (layer.mask[row * width + column]) cells[i] = row * width + column;
        else value = 0.6 * value + ((pixelX + pixelY) % hatchPeriod < hatchPeriod / 4 ? 100 : 20);
      }
      background[i] = packPixel(value, value, value);
    }
    return { cells, background };
  }

  return (layer) => {
    const canvas = createHtmlElement("canvas", { width: size, height: size });
    const context = canvas.getContext("2d");
    const image = new ImageData(size, size);
    const pixels = new Int32Array(image.data.buffer);
    const key = `${layer.H_map_photo} ${layer.shape} ${layer.mask}`;
    if (!layouts.has(key)) layouts.set(key, computeLayout(layer));
    const { cells, background } = layouts.get(key);
    function paint(levels) {
      pixels.set(background);
      if (levels) blendHeatmap(pixels, cells, levels, weightedColors, weightedGrays, gray);
      context.putImageData(image, 0, 0);
    }
    return { canvas, paint };
  };
}

function blendHeatmap(pixels, cells, levels, weightedColors, weightedGrays, gray) {
  for (let i = 0; i < cells.length; i++) {
    if (cells[i] >= 0) pixels[i] = weightedColors[levels[cells[i]]] + weightedGrays[gray[i]];
  }
}
