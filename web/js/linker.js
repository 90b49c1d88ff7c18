// Links each part into the running program, which is the engine in a worker or the UI in the page, when one of its
// functions is first called. `xtask/src/split` makes the parts, and says what they import.

/** @type {{ needs: number[], url: string }[]} */
let parts = [];
/** @type {any} */
let main;
/** @type {(message: object) => void} */
let tellPage;
/** @type {Map<number, WebAssembly.Module>} */
const compiled = new Map();
/** @type {Map<number, WebAssembly.Module>} */
export const linkedParts = new Map();

export const partFiles = {
  /**
   * The engine asks for a part in the middle of a call and cannot wait, so the request is synchronous. Node's worker
   * puts its own way in this one's place. The UI fetches its parts before it calls into them, and never gets here.
   * @param {string} url
   * @returns {ArrayBuffer | Uint8Array<ArrayBuffer>}
   */
  read(url) {
    const request = new XMLHttpRequest();
    request.open("GET", url, false);
    request.responseType = "arraybuffer";
    request.send();
    if (request.status !== 200) throw new Error(`HTTP ${request.status}`);
    return request.response;
  },
};

/**
 * @param {object} mainExports
 * @param {typeof parts} partList
 * @param {typeof tellPage} post
 */
export function startLinking(mainExports, partList, post) {
  main = mainExports;
  parts = partList;
  tellPage = post;
}

export const listedParts = () => parts;

/**
 * Keeps parts that the page has compiled, so that they need not be fetched here.
 * @param {[number, WebAssembly.Module][]} modules
 */
export function keepCompiled(modules) {
  for (const [part, module] of modules) compiled.set(part, module);
}

/** @param {number} part */
function compileNow(part) {
  try {
    const module = new WebAssembly.Module(partFiles.read(parts[part].url));
    tellPage({ compiledPart: { part, module } });
    return module;
  } catch (error) {
    // The exception cuts the engine's call short, and leaves it unfit for another.
    tellPage({ missingPart: /** @type {Error} */ (error).message });
    throw error;
  }
}

/** @param {number} part */
export function linkNow(part) {
  if (linkedParts.has(part)) return;
  for (const needed of parts[part].needs) linkNow(needed);
  // A part imports each function by the number of its slot in the shared table.
  const slot = new Proxy({}, { get: (_, number) => main.table0.get(Number(number)) });
  const module = compiled.get(part) ?? compileNow(part);
  new WebAssembly.Instance(module, { main, slot });
  linkedParts.set(part, module);
}
