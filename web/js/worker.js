// The engine's worker in a browser.
// A browser learns of a module's imports only when it has that module. Naming them all here fetches them side by side.
import "./errors.js";
import "./hosts.js";
import "./linker.js";
import "./links.js";
import "./storage.js";
import "./wasm/engine.js";
import { server } from "./serve.js";

const handle = server((message, transfer) => postMessage(message, { transfer }));
addEventListener("message", ({ data }) => handle(data));
