// What a page imports: the <tensor-lathe> element, and the API for scripts.
import { Client, fetchInBackground } from "./client.js";
import { TensorLathe } from "./element.js";
import { gather } from "./gather.js";
import { Model } from "./model.js";

export { TensorLathe };

/**
 * Opens a model in a worker of its own.
 * @param {import("./gather.js").Source} source a file, several files, or a URL
 * @param {import("./types.js").OpenOptions & import("./types.js").Threads & import("./types.js").Downloading} [options]
 */
export function open(source, options = {}) {
  const client = new Client();
  // A script mostly goes on to run, convert or check the model. What those share can come while it is being read.
  client.started.then(() => fetchInBackground(["run"]));
  return Model.open(client, gather, source, options);
}

if (!customElements.get("tensor-lathe")) customElements.define("tensor-lathe", TensorLathe);
