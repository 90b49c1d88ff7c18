// The <tensor-lathe> element.
import { Client } from "./client.js";
import { failure, fieldsOf } from "./errors.js";
import { gather } from "./gather.js";
import { Model } from "./model.js";

/** @typedef {import("./model.js").Value} Value */

/**
 * The UI's wasm, which is fetched when the first element starts.
 * @type {Promise<typeof import("./wasm/ui.js").mount> | undefined}
 */
let uiModule;

/**
 * A running UI, which one element at a time shows.
 * @typedef {object} Screen
 * @property {HTMLElement} root
 * @property {Promise<import("./wasm/ui.js").Mounted>} app
 * @property {((type: string, detail: unknown) => void) | undefined} listener that of the element that shows it
 */

/**
 * Yew never lets go of an element that it has drawn in, so the screens of removed widgets are used again.
 * @type {Screen[]}
 */
const idleScreens = [];

function newScreen() {
  const root = document.createElement("div");
  const tell = (/** @type {string} */ type, /** @type {unknown} */ detail) => screen.listener?.(type, detail);
  // A script that only uses the API never fetches the UI.
  uiModule ??= import("./ui-loader.js").then((loader) => loader.loadUi());
  /** @type {Screen} */
  const screen = { root, app: uiModule.then((mount) => mount(root, tell)), listener: undefined };
  return screen;
}

/** For a rejection that is reported in another way. */
function ignore() {}

/**
 * Of what goes wrong with the user's own edits, the UI tells only the message.
 * @param {unknown} thrown
 */
function errorDetail(thrown) {
  const fields = fieldsOf(thrown);
  return typeof thrown === "string" ? { ...fields, kind: null } : fields;
}

export class TensorLathe extends HTMLElement {
  static observedAttributes = ["src", "theme", "panels"];
  /** @type {Screen | undefined} */
  #screen;
  /** An element starts when it comes into view, unless a script uses it before that. */
  #visibility = new IntersectionObserver((entries) => {
    if (entries.at(-1)?.isIntersecting) this.#start({ opensSource: true });
  });
  /**
   * The open model's files, and what its edits make of them.
   * @type {{ files: unknown, options: import("./model.js").OpenOptions, edits: import("./model.js").FileEdits } | undefined}
   */
  #opening;
  /**
   * Hears how a script's edit has ended.
   * @type {((error?: unknown) => void) | undefined}
   */
  #onEdited;
  /**
   * The UI tells of the end of an edit but not of which, so a script's edits take turns.
   * @type {Promise<unknown>}
   */
  #lastEdit = Promise.resolve();
  /** @type {Promise<unknown> | undefined} */
  #loading;
  /**
   * The workers of a script's conversions and saves that are under way.
   * @type {Set<Client>}
   */
  #clients = new Set();

  constructor() {
    super();
    const href = new URL("./tensorlathe.css", import.meta.url).href;
    const style = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
    this.attachShadow({ mode: "open" }).append(style);
  }

  connectedCallback() {
    this.#visibility.observe(this);
  }

  disconnectedCallback() {
    this.#visibility.disconnect();
    for (const client of this.#clients) client.close();
    this.#onEdited?.("the element was removed");
    if (this.#screen) {
      this.#screen.listener = undefined;
      this.#screen.root.remove();
      this.#screen.app.then((app) => app.reset(false));
      idleScreens.push(this.#screen);
    }
    this.#screen = undefined;
    this.#opening = undefined;
    this.#loading = undefined;
  }

  /** @param {string} name */
  attributeChangedCallback(name) {
    if (name === "src") this.#openSource();
    else this.#configure();
  }

  #configure() {
    const theme = this.getAttribute("theme");
    const panels = this.getAttribute("panels");
    this.#screen?.app.then((app) => app.configure(theme, panels));
  }

  #openSource() {
    const source = this.getAttribute("src");
    // The element itself shows a failure, and tells of it in an event.
    if (source && this.#screen) this.load(source).catch(ignore);
  }

  /**
   * Dispatches what the UI tells as an event. An edit is no event, and is only kept for `convert` and `save`.
   * @param {string} type
   * @param {any} detail
   */
  #tell(type, detail) {
    if (type === "edited") this.#opening = detail;
    else this.dispatchEvent(new CustomEvent(type, { detail: type === "error" ? errorDetail(detail) : detail }));
    if (type === "edited") this.#onEdited?.();
    if (type === "error") this.#onEdited?.(detail);
  }

  /**
   * Gives the UI, which it starts if need be.
   * @param {{ opensSource: boolean }} options whether a UI that starts opens the `src` attribute's model
   */
  #start({ opensSource }) {
    if (!this.isConnected) return Promise.reject(failure("the element is not in a document", "bad_option"));
    if (!this.#screen) {
      this.#visibility.disconnect();
      this.#screen = idleScreens.pop() ?? newScreen();
      this.#screen.listener = this.#tell.bind(this);
      this.#screen.app.then((app) => app.reset(true));
      this.shadowRoot?.append(this.#screen.root);
      this.#configure();
      if (opensSource) this.#openSource();
    }
    return this.#screen.app;
  }

  /**
   * Shows a model, and gives the detail of the `loaded` event.
   * @param {import("./gather.js").Source} source
   * @param {import("./model.js").OpenOptions} [options] the edits that it starts with
   * @returns {Promise<{ name: string, format: string, inputs: Value[], outputs: Value[] }>}
   */
  load(source, options = {}) {
    const files = gather(source);
    // The UI awaits the files only once it has started, and until then a failure must not count as unhandled.
    files.catch(ignore);
    const open = (/** @type {import("./wasm/ui.js").Mounted} */ app) =>
      new Promise((resolve, reject) => app.open(files, options, resolve, reject));
    // The UI itself rejects only a load that was cancelled or had no files, and does so with a message.
    const fail = (/** @type {unknown} */ thrown) =>
      Promise.reject(failure(thrown, typeof thrown === "string" ? "bad_option" : "bad_file"));
    const loading = this.#start({ opensSource: false }).then(open).catch(fail);
    this.#loading = loading;
    return loading;
  }

  /** Waits for any load under way, and gives the UI with the open model's files and options. */
  async #ready() {
    const app = await this.#start({ opensSource: true });
    await this.#loading?.catch(ignore);
    if (!this.#opening) throw failure("no model is open", "bad_option");
    return { app, ...this.#opening };
  }

  /**
   * Selects the node or group of this name, and brings it into view.
   * @param {string} name
   */
  async select(name) {
    const { app } = await this.#ready();
    app.select(name);
  }

  /**
   * Converts the model as it is shown, with its edits.
   * @param {Parameters<Model["convert"]>[0]} options
   * @returns {ReturnType<Model["convert"]>}
   */
  convert(options) {
    return this.#withModel(async (model) => {
      const result = await model.convert(options);
      this.#tell("converted", { files: result.files });
      return result;
    });
  }

  /**
   * Edits the model as the user could, who may undo that.
   * @param {Parameters<Model["edit"]>[0]} edits
   * @param {import("./model.js").EditFiles} [options]
   * @returns {Promise<void>}
   */
  edit(edits, { files } = {}) {
    const outcome = this.#lastEdit.then(async () => {
      const { app } = await this.#ready();
      const entries = files && (await gather(files));
      const error = await new Promise((resolve) => {
        this.#onEdited = resolve;
        app.edit(JSON.stringify(edits), entries);
      });
      if (error) throw failure(error, "bad_option");
    });
    this.#lastEdit = outcome.catch(ignore);
    return outcome;
  }

  /**
   * The model's own file, with the edits that are shown.
   * @param {Parameters<Model["save"]>[0]} [options]
   * @returns {ReturnType<Model["save"]>}
   */
  save(options) {
    return this.#withModel((model) => model.save(options));
  }

  /**
   * Does some work on the model as it is shown, in a worker of its own.
   * @template T
   * @param {(model: Model) => Promise<T>} work
   */
  async #withModel(work) {
    await this.#lastEdit;
    const { files, options, edits } = await this.#ready();
    // The model's files are gathered already, but calibration data is not.
    const gatherOthers = (/** @type {any} */ source) => (source === files ? files : gather(source));
    const client = new Client();
    this.#clients.add(client);
    try {
      return await work(await Model.open(client, gatherOthers, files, options, edits));
    } catch (error) {
      this.#tell("error", error);
      throw error;
    } finally {
      client.close();
      this.#clients.delete(client);
    }
  }
}
