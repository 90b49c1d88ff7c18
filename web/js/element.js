// The <tensor-lathe> element.
import { Client } from "./client.js";
import { failure, fieldsOf } from "./errors.js";
import { gather } from "./gather.js";
import { Model } from "./model.js";

/** @type {Promise<typeof import("./wasm/ui.js")> | undefined} */
let ui;

/**
 * @typedef {object} Screen
 * @property {HTMLElement} root
 * @property {Promise<import("./wasm/ui.js").Mounted>} app
 * @property {((type: string, detail: unknown) => void) | undefined} listener
 */

/**
 * Yew never lets go of an element that it has drawn in, so those of removed widgets are used again.
 * @type {Screen[]}
 */
const idle = [];

function newScreen() {
  const root = document.createElement("div");
  const tell = (/** @type {string} */ type, /** @type {unknown} */ detail) => screen.listener?.(type, detail);
  ui ??= import("./wasm/ui.js").then((module) => module.default().then(() => module));
  /** @type {Screen} */
  const screen = { root, app: ui.then((module) => module.mount(root, tell)), listener: undefined };
  return screen;
}

/**
 * Of what goes wrong with the user's own edits, the UI tells only the message.
 * @param {unknown} thrown
 */
function errorDetail(thrown) {
  return { ...fieldsOf(thrown), ...(typeof thrown === "string" && { kind: null }) };
}

export class TensorLathe extends HTMLElement {
  static observedAttributes = ["src", "theme", "panels"];
  /** @type {Screen | undefined} */
  #screen;
  #watcher = new IntersectionObserver((entries) => entries.at(-1)?.isIntersecting && this.#start(true));
  /**
   * The open model's files, and the options that its edits make.
   * @type {{ files: unknown, options: import("./model.js").OpenOptions } | undefined}
   */
  #opening;
  /** @type {Promise<unknown> | undefined} */
  #loading;
  /** @type {Set<Client>} */
  #clients = new Set();

  constructor() {
    super();
    const href = new URL("./tensorlathe.css", import.meta.url).href;
    const style = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
    this.attachShadow({ mode: "open" }).append(style);
  }

  connectedCallback() {
    this.#watcher.observe(this);
  }

  disconnectedCallback() {
    this.#watcher.disconnect();
    for (const client of this.#clients) client.close();
    if (this.#screen) {
      this.#screen.listener = undefined;
      this.#screen.root.remove();
      this.#screen.app.then((app) => app.reset(false));
      idle.push(this.#screen);
    }
    this.#screen = this.#opening = this.#loading = undefined;
  }

  /** @param {string} name */
  attributeChangedCallback(name) {
    const [src, theme, panels] = TensorLathe.observedAttributes.map((own) => this.getAttribute(own));
    if (name !== "src") this.#screen?.app.then((app) => app.configure(theme, panels));
    // The element itself shows a failure, and tells of it in an event.
    else if (src && this.#screen) this.load(src).catch(() => {});
  }

  /**
   * @param {string} type
   * @param {any} detail
   */
  #tell(type, detail) {
    if (type === "edited") this.#opening = detail;
    else this.dispatchEvent(new CustomEvent(type, { detail: type === "error" ? errorDetail(detail) : detail }));
  }

  /** @param {boolean} opensSource */
  #start(opensSource) {
    if (!this.isConnected) return Promise.reject(failure("the element is not in a document", "bad_option"));
    if (!this.#screen) {
      this.#watcher.disconnect();
      this.#screen = Object.assign(idle.pop() ?? newScreen(), { listener: this.#tell.bind(this) });
      this.#screen.app.then((app) => app.reset(true));
      this.shadowRoot?.append(this.#screen.root);
      this.attributeChangedCallback("theme");
      if (opensSource) this.attributeChangedCallback("src");
    }
    return this.#screen.app;
  }

  /**
   * Shows a model, and gives the detail of the `loaded` event.
   * @param {import("./gather.js").Source} source
   * @param {import("./model.js").OpenOptions} [options] the edits that it starts with
   * @returns {Promise<{ name: string, format: string, inputs: import("./model.js").Value[], outputs: import("./model.js").Value[] }>}
   */
  load(source, options = {}) {
    const files = gather(source);
    files.catch(() => {});
    const opened = (/** @type {import("./wasm/ui.js").Mounted} */ app) =>
      new Promise((resolve, reject) => app.open(files, options, resolve, reject));
    // The UI itself rejects only a load that was cancelled or had no files, and does so with a message.
    const refused = (/** @type {unknown} */ thrown) =>
      Promise.reject(failure(thrown, typeof thrown === "string" ? "bad_option" : "bad_file"));
    const loading = this.#start(false).then(opened).catch(refused);
    return (this.#loading = loading);
  }

  async #ready() {
    const app = await this.#start(true);
    await this.#loading?.catch(() => {});
    if (!this.#opening) throw failure("no model is open", "bad_option");
    return { app, ...this.#opening };
  }

  /**
   * Selects the node or group of this name, and brings it into view.
   * @param {string} name
   */
  async select(name) {
    (await this.#ready()).app.select(name);
  }

  /**
   * Converts the model as it is shown, with its edits.
   * @param {Parameters<Model["convert"]>[0]} options
   */
  async convert(options) {
    const [{ files, options: edits }, client] = [await this.#ready(), new Client()];
    this.#clients.add(client);
    try {
      const model = await Model.open(client, (source) => (source === files ? files : gather(source)), files, edits);
      const result = await model.convert(options);
      this.#tell("converted", { files: result.files });
      return result;
    } catch (error) {
      this.#tell("error", error);
      throw error;
    } finally {
      client.close();
      this.#clients.delete(client);
    }
  }
}
