// Loads the UI's wasm: its main module when the first element starts, and a part when the UI asks for it.
import { keepCompiled, startLinking } from "./linker.js";
import { MAIN, PartCache, compileFromNetwork, missingPartMessage } from "./parts.js";
import { initSync, mount } from "./wasm/ui.js";
import { UI_PARTS } from "./wasm/ui-parts.js";

const uiParts = new PartCache(UI_PARTS, compileFromNetwork);

/** Gives the function that starts the UI in an element. */
export async function loadUi() {
  await uiParts.load(MAIN);
  const main = /** @type {WebAssembly.Module} */ (uiParts.compiled.get(MAIN));
  startLinking(initSync({ module: main }), uiParts.list(), () => {});
  return mount;
}

/** @param {string} name */
export async function loadUiPart(name) {
  try {
    await uiParts.loadAll([name]);
  } catch (error) {
    throw new Error(missingPartMessage("page", /** @type {Error} */ (error).message), { cause: error });
  }
  keepCompiled([...uiParts.compiled]);
}
