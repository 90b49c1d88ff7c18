// The page's end of a worker.
import { Channel, engineUrl } from "./channel.js";
import { keepSideFile } from "./links.js";

/** @type {Promise<WebAssembly.Module> | undefined} */
let compiled;
/** @type {string | undefined} */
let relay;

/** The engine is compiled while the first worker starts, and later ones share its optimised code. */
async function compile() {
  try {
    const response = await fetch(engineUrl());
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    // Not every host knows the file's type, which compiling as it arrives insists on.
    const headers = { "content-type": "application/wasm" };
    return await WebAssembly.compileStreaming(new Response(response.body, { headers }));
  } catch (error) {
    compiled = undefined;
    throw error;
  }
}

/** A worker must come from the page's origin. If this script does not, one that does imports the real one. */
function spawn() {
  const here = import.meta.url;
  // Bundlers know a worker by this spelling.
  if (new URL(here).origin === location.origin) return new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  relay ??= URL.createObjectURL(new Blob([`import ${JSON.stringify(new URL("worker.js", here))};`], { type: "text/javascript" }));
  return new Worker(relay, { type: "module" });
}

export class Client extends Channel {
  constructor() {
    const worker = spawn();
    super(worker, (compiled ??= compile()));
    worker.addEventListener("message", ({ data }) => (data.sideFile ? keepSideFile(data.sideFile) : this.receive(data)));
    worker.addEventListener("error", (event) => {
      event.preventDefault();
      this.fail(event.message);
    });
  }
}
