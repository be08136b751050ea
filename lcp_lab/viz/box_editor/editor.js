// Boxes are in image pixels, with pixel centers at integers. Text is only ever assigned to textContent.

const CHUNK_BYTES = 2 ** 20;
const CORNERS = { nw: [0, 1], ne: [2, 1], se: [2, 3], sw: [0, 3] };
const ALL_EDGES = [0, 1, 2, 3];
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const DISPLAY_HEIGHT_PX = 520; // less for a wide image
const MIN_DRAG_PX = 6; // in screen pixels

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const sortCorners = ([a, b, c, d]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
const shiftEdges = (box, edges, offset) =>
  sortCorners(box.map((value, i) => value + (edges.includes(i) ? offset[i % 2] : 0)));

function render({ model, el }) {
  const file = createElement("input", { type: "file", accept: "image/*,.heic,.heif,.hif", hidden: true });
  const uploadButton = createElement("button", { textContent: "Upload a photo", onclick: () => file.click() });
  const resetButton = createElement("button", { textContent: "Find again" });
  const addObjectButton = createElement("button", { textContent: "Box the object" });
  const objectSelect = createElement("select", { ariaLabel: "Object" }, new Option("no object", ""));
  objectSelect.append(...model.get("_objects").map((name) => new Option(name, name)));
  const image = createElement("img", { alt: "The photo with its poses", draggable: false });
  const layer = createElement("div");
  const stage = createElement("div", { className: "lcp-stage" }, image, layer);
  const status = createElement("div", { className: "lcp-status", role: "status" });
  const hint = createElement("div", {
    className: "lcp-hint",
    textContent: "Drag a box or its corners, or drag elsewhere to box a missed hand. A hand's label swaps its side.",
  });
  const bar = createElement(
    "div",
    { className: "lcp-bar" },
    uploadButton,
    file,
    objectSelect,
    addObjectButton,
    resetButton,
  );
  const root = createElement("div", { className: "lcp-boxes" }, bar, stage, status, hint);
  el.append(root);

  const getSize = () => model.get("_size_px");
  const getBoxes = () => model.get("boxes");
  const setBusy = (on) => root.setAttribute("aria-busy", on);
  let dragging = false;

  function setTrait(name, value) {
    if (JSON.stringify(value) === JSON.stringify(model.get(name))) return;
    setBusy(true);
    model.set(name, value);
    model.save_changes();
  }
  const updateBox = (index, part) => setTrait("boxes", getBoxes().with(index, { ...getBoxes()[index], ...part }));
  const removeBox = (index) => setTrait("boxes", getBoxes().toSpliced(index, 1));

  function positionBox(element, [x1, y1, x2, y2]) {
    const [width, height] = getSize();
    const fractions = { left: (x1 + 0.5) / width, top: (y1 + 0.5) / height };
    Object.assign(fractions, { width: (x2 - x1) / width, height: (y2 - y1) / height });
    for (const [name, fraction] of Object.entries(fractions)) element.style[name] = `${100 * fraction}%`;
    // The label stays in view when the box crosses the image's edge.
    element.style.setProperty("--label-offset-x", `${(100 * Math.max(0, -x1)) / (x2 - x1)}%`);
    element.style.setProperty("--label-offset-y", `${(100 * Math.max(0, -y1)) / (y2 - y1)}%`);
    element.classList.toggle("lcp-at-top", y1 < 0.08 * height);
  }

  function getImagePosition(event) {
    const { left, top, width, height } = image.getBoundingClientRect();
    const fractions = [(event.clientX - left) / width, (event.clientY - top) / height];
    return fractions.map((fraction, i) => Math.min(Math.max(fraction, 0), 1) * getSize()[i] - 0.5);
  }

  function startDrag(start, element, box, edges, onDrop) {
    if (start.button || dragging) return;
    start.stopPropagation();
    const from = getImagePosition(start);
    const abortController = new AbortController();
    const on = (type, handler) => stage.addEventListener(type, handler, { signal: abortController.signal });
    const getDraggedBox = (event) =>
      shiftEdges(
        box,
        edges,
        getImagePosition(event).map((value, i) => value - from[i]),
      );
    dragging = true;
    stage.setPointerCapture(start.pointerId);
    on("pointermove", (event) => positionBox(element, getDraggedBox(event)));
    on("pointerup", (event) => {
      const [x1, y1, x2, y2] = getDraggedBox(event);
      const minSize = (MIN_DRAG_PX * getSize()[0]) / image.clientWidth;
      const moved = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 2;
      if (moved && Math.min(x2 - x1, y2 - y1) >= minSize) onDrop([x1, y1, x2, y2]);
    });
    on("lostpointercapture", () => {
      abortController.abort();
      dragging = false;
      drawBoxes();
    });
  }

  function createBoxElement({ kind, box_px }, index) {
    const text = model.get("_labels")[index] ?? kind;
    const element = createElement("div", {
      className: "lcp-box",
      tabIndex: 0,
      role: "group",
      ariaLabel: `${text} box`,
    });
    const moveTo = (box) => updateBox(index, { box_px: box });
    element.dataset.kind = kind;
    element.dataset.lmSuppressShortcuts = true; // otherwise JupyterLab handles the keys
    element.onpointerdown = (event) => startDrag(event, element, box_px, ALL_EDGES, moveTo);
    element.onkeydown = (event) => {
      const step = ARROW_DIRECTIONS[event.key]?.map((sign) => sign * Math.max(1, Math.max(...getSize()) / 100));
      if (step) moveTo(shiftEdges(box_px, event.shiftKey ? CORNERS.se : ALL_EDGES, step));
      else if (event.key === "Delete" || event.key === "Backspace") removeBox(index);
      else return;
      event.preventDefault();
      event.stopPropagation();
    };
    for (const [corner, edges] of Object.entries(CORNERS)) {
      const onpointerdown = (event) => startDrag(event, element, box_px, edges, moveTo);
      element.append(createElement("div", { className: `lcp-corner lcp-${corner}`, onpointerdown }));
    }
    const swapSide = () => updateBox(index, { side: text.startsWith("left") ? "right" : "left" });
    const label =
      kind === "hand" ? createElement("button", { title: "Swap the side", onclick: swapSide }) : createElement("span");
    label.textContent = text;
    const close = createElement(
      "button",
      { ariaLabel: "Remove", title: "Remove", onclick: () => removeBox(index) },
      "×",
    );
    const onpointerdown = (event) => event.stopPropagation();
    element.append(createElement("div", { className: "lcp-label", onpointerdown }, label, close));
    positionBox(element, box_px);
    return element;
  }

  function drawBoxes() {
    if (dragging || !getSize().length) return;
    const focused = [...layer.children].findIndex((element) => element.contains(document.activeElement));
    const getArea = ({ box_px: [x1, y1, x2, y2] }) => (x2 - x1) * (y2 - y1);
    layer.replaceChildren(...getBoxes().map(createBoxElement));
    getBoxes().forEach((box, i) => {
      layer.children[i].style.setProperty(
        "--z-index",
        getBoxes().filter((other) => getArea(other) > getArea(box)).length,
      );
    });
    layer.children[focused]?.focus({ preventScroll: true });
  }

  function draw() {
    const empty = !getSize().length;
    if (!empty)
      root.style.setProperty("--width", `${DISPLAY_HEIGHT_PX * Math.min(1.4, getSize()[0] / getSize()[1])}px`);
    objectSelect.value = model.get("object") ?? "";
    stage.hidden = hint.hidden = resetButton.disabled = empty;
    addObjectButton.hidden = empty || !objectSelect.value || getBoxes().some((box) => box.kind === "object");
    status.textContent = model.get("status");
    status.classList.toggle("lcp-error", model.get("_has_error"));
    drawBoxes();
  }

  function drawImage() {
    URL.revokeObjectURL(image.src);
    const bytes = model.get("_jpeg");
    if (bytes.byteLength) image.src = URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" }));
  }

  let uploading = Promise.resolve();
  async function sendFile(photo) {
    const maxBytes = model.get("_max_upload_bytes");
    if (photo.size > maxBytes) throw new Error(`it exceeds ${maxBytes / 1e6} MB`);
    setBusy(true);
    for (let offset = 0; offset < photo.size; offset += CHUNK_BYTES) {
      model.send({ action: "chunk", offset }, undefined, [
        await photo.slice(offset, offset + CHUNK_BYTES).arrayBuffer(),
      ]);
    }
    model.send({ action: "open", name: photo.name });
  }
  function upload(photo) {
    if (!photo) return;
    uploading = uploading
      .then(() => sendFile(photo))
      .catch((error) => {
        setBusy(false);
        status.textContent = `${photo.name} cannot be uploaded: ${error.message}`;
        status.classList.add("lcp-error");
      });
  }

  file.onchange = () => {
    upload(file.files[0]);
    file.value = "";
  };
  root.ondragover = root.ondrop = (event) => {
    event.preventDefault();
    event.stopPropagation();
    if (event.type === "drop") upload(event.dataTransfer.files[0]);
  };
  objectSelect.onchange = () => setTrait("object", objectSelect.value || null);
  resetButton.onclick = () => {
    setBusy(true);
    model.send({ action: "reset" });
  };
  addObjectButton.onclick = () => {
    const box_px = [0.35, 0.35, 0.65, 0.65].map((fraction, i) => fraction * getSize()[i % 2]);
    setTrait("boxes", [...getBoxes(), { kind: "object", box_px }]);
  };
  stage.onpointerdown = (event) => {
    if (event.button || dragging) return;
    const element = createElement("div", { className: "lcp-box" });
    const emptyBox = [...getImagePosition(event), ...getImagePosition(event)];
    positionBox(layer.appendChild(element), emptyBox);
    startDrag(event, element, emptyBox, CORNERS.se, (box_px) =>
      setTrait("boxes", [...getBoxes(), { kind: "hand", box_px }]),
    );
  };

  for (const name of ["boxes", "object", "status", "_labels", "_size_px"]) model.on(`change:${name}`, draw);
  model.on("change:_jpeg", drawImage);
  model.on("change:_response_count", () => {
    setBusy(false);
    draw();
  });
  setBusy(false);
  drawImage();
  draw();
  return () => URL.revokeObjectURL(image.src);
}

export default { render };
