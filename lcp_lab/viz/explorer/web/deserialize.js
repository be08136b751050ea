// Reads the message that serialize.py writes.

export async function deserializeScene(message) {
  const inflated = new Blob([message]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(inflated).arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const scene = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  const blocks = new Uint8Array(buffer, 4 + length);
  const getBlock = (span) => span && blocks.subarray(...span);

  const levels = getBlock(scene.levels);
  for (let i = 1; i < levels.length; i++) levels[i] += levels[i - 1];
  for (const model of scene.models) {
    model.points = new Map(model.points.map((point) => [point.name, point]));
    for (const layer of model.branches.flatMap((branch) => branch.layers)) {
      layer.heads = layer.shape[0] - 1;
      layer.levels = levels.subarray(layer.start);
      layer.mask = getBlock(layer.mask);
      layer.percent = getBlock(layer.percent);
    }
  }
  scene.branchByQuery = new Map(scene.branchByQuery);
  scene.image = await createImageBitmap(new Blob([getBlock(scene.image)], { type: "image/jpeg" }));
  return scene;
}

/** Return one map and its part percentages, or null if it does not exist. A null `head` or `query` is the mean. */
export function getMap(branch, layer, head, query) {
  const [, queries, height, width] = layer.shape;
  const column = query === null ? queries - 1 : branch.queries.indexOf(query);
  if (column < 0 || (head !== null && head >= layer.heads)) return null;
  const index = (head ?? layer.heads) * queries + column;
  return {
    levels: layer.levels.subarray(index * height * width, (index + 1) * height * width),
    percent: layer.percent?.subarray(index * layer.uniformPercent.length),
  };
}
