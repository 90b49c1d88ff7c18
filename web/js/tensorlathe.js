// What a page imports: the <tensor-lathe> element, and the API for scripts.
// A browser learns of a module's imports only when it has that module. Naming them all here fetches them side by side.
import "./channel.js";
import "./errors.js";
import "./hosts.js";
import "./linker.js";
import "./links.js";
import "./parts.js";
import "./ui-loader.js";
import "./wasm/engine-parts.js";
import "./wasm/ui-parts.js";
import { Client } from "./client.js";
import { TensorLathe } from "./element.js";
import { gather } from "./gather.js";
import { Model } from "./model.js";

export { TensorLathe };

/**
 * Opens a model in a worker of its own.
 * @param {import("./gather.js").Source} source a file, several files, or a URL
 * @param {import("./model.js").OpenOptions} [options]
 */
export function open(source, options = {}) {
  return Model.open(new Client(), gather, source, options);
}

if (!customElements.get("tensor-lathe")) customElements.define("tensor-lathe", TensorLathe);
