// The page as a notebook's widget. `_widget.py` is its other side, and sends the site's files and the model's.

/** @typedef {Map<string, BlobPart[]>} Files each file's parts, by its path */

const TYPES = { js: "text/javascript", css: "text/css", svg: "image/svg+xml", wasm: "application/wasm" };
/** Where one of the site's scripts names another file: in an import, or in a URL that is relative to its own. */
const REFERENCE = /(?<=\bfrom |^import )(["'])([^"']+)\1|(?<=\b(?:import|new URL)\()(["'])([^"']+)\3(?=\)\.then|, (?:import\.meta\.url|here))/gm;

/** A notebook takes a cell out of the document to move it, which closes the model. This tells when it is back. */
const LOADER = "tensor-lathe-loader";
if (!customElements.get(LOADER)) {
  customElements.define(
    LOADER,
    class extends HTMLElement {
      connectedCallback() {
        this.onConnected();
      }
    },
  );
}

/**
 * Asks the kernel for files. It answers once the cells that are running have ended.
 * @param {"site" | "model"} wanted
 * @returns {Promise<Files>}
 */
function request(model, wanted) {
  // Each answer goes to every view of the widget.
  const id = Math.random().toString(36);
  const files = new Map();
  return new Promise((resolve, reject) => {
    function receive(message, buffers) {
      if (message.id !== id) return;
      if (message.path !== undefined) {
        files.set(message.path, [...(files.get(message.path) ?? []), new Blob(buffers)]);
        return;
      }
      model.off("msg:custom", receive);
      if (message.error) reject(new Error(message.error));
      else resolve(files);
    }
    model.on("msg:custom", receive);
    model.send({ id, wanted });
  });
}

/**
 * Gives each file that a script needs a `blob:` address, and puts those in the script. Gives the script's own.
 * @param {Files} files
 * @param {string} entry
 */
async function link(files, entry) {
  const scripts = new Map();
  for (const [path, parts] of files) {
    if (path.endsWith(".js")) scripts.set(path, await new Blob(parts).text());
  }
  const addresses = new Map();
  function addressOf(path) {
    if (!addresses.has(path)) {
      const linked = scripts.get(path)?.replace(REFERENCE, (whole, ...groups) => {
        const target = new URL(groups[1] ?? groups[3], `file:///${path}`).pathname.slice(1);
        return files.has(target) ? JSON.stringify(addressOf(target)) : whole;
      });
      const type = TYPES[path.split(".").at(-1)];
      addresses.set(path, URL.createObjectURL(new Blob(linked === undefined ? files.get(path) : [linked], { type })));
    }
    return addresses.get(path);
  }
  return addressOf(entry);
}

/** @param {[string, BlobPart[]]} file */
function asFile([path, parts]) {
  return Object.defineProperty(new File(parts, path.split("/").at(-1)), "webkitRelativePath", { value: path });
}

/** Keeps the element and the widget's traits in step. */
function connect(model, element) {
  function configure() {
    element.style.height = `${model.get("height")}px`;
    for (const name of ["theme", "panels"]) {
      if (model.get(name) === null) element.removeAttribute(name);
      else element.setAttribute(name, model.get(name));
    }
  }
  let selected = null;
  function select() {
    if (model.get("selection") !== null && model.get("selection") !== selected) element.select(model.get("selection"));
  }
  configure();
  for (const name of ["height", "theme", "panels"]) model.on(`change:${name}`, configure);
  model.on("change:selection", select);
  element.addEventListener("loaded", () => {
    selected = null;
    select();
  });
  element.addEventListener("selected", ({ detail }) => {
    selected = detail.name;
    model.set("selection", detail.name);
    model.set("selected_op", detail.op);
    model.save_changes();
  });
}

async function show(model, cell) {
  // An element is defined once in a tab, so the site is sent once, and a newer one needs a reload.
  if (!customElements.get("tensor-lathe")) await import(await link(await request(model, "site"), "tensorlathe.js"));
  const files = Array.from(await request(model, "model"), asFile);
  const element = document.createElement("tensor-lathe");
  connect(model, element);
  const loader = document.createElement(LOADER);
  // The element shows a failure itself.
  loader.onConnected = () => element.load(files, model.get("_options")).catch(() => {});
  cell.replaceChildren(element, loader);
}

export default {
  render({ model, el: cell }) {
    cell.textContent = "Tensorlathe is waiting for the kernel…";
    // The notebook would take what is typed into the page for its own shortcuts, such as "d d" to delete the cell.
    cell.dataset.lmSuppressShortcuts = "true";
    cell.addEventListener("keydown", (event) => event.stopPropagation());
    show(model, cell).catch((error) => (cell.textContent = `Tensorlathe cannot show the model: ${error.message}`));
  },
};
