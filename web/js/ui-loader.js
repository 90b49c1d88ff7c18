// Loads the UI's wasm: its main module when the first element starts, and a part when the UI asks for it.
import { keepCompiled, startLinking } from "./linker.js";
import { MAIN, PartCache, compileFromNetwork, missingPartMessage } from "./parts.js";
import { PARTS } from "./wasm/ui-parts.js";

const parts = new PartCache(PARTS, compileFromNetwork);

export function loadUi() {
  const compiling = parts.load(MAIN);
  // The notebook widget knows a script's import by this spelling.
  return import("./wasm/ui.js").then(async (module) => {
    await compiling;
    const main = /** @type {WebAssembly.Module} */ (parts.compiled.get(MAIN));
    startLinking(await module.default({ module_or_path: main }), parts.list(), () => {});
    return module;
  });
}

/** @param {string} name */
export async function loadUiPart(name) {
  try {
    await Promise.all(parts.numbersOf([name]).map((part) => parts.load(part)));
  } catch (error) {
    throw new Error(missingPartMessage("page", /** @type {Error} */ (error).message), { cause: error });
  }
  keepCompiled([...parts.compiled]);
}
