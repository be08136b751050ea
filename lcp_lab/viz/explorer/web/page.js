// Starts the explorer in a saved page, where the traits are not backed by a kernel.
import { render } from "./explorer.js";

const readEmbeddedText = (id) => document.getElementById(id).textContent;
const values = new Map(Object.entries(JSON.parse(readEmbeddedText("state"))));
const characters = atob(readEmbeddedText("scene"));
const bytes = new Uint8Array(characters.length);
for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
values.set("_serialized_scene", bytes);

await render({
  el: document.querySelector("main"),
  model: { get: (name) => values.get(name), set: (name, value) => values.set(name, value), save_changes() {}, on() {} },
});
