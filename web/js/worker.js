// The engine's worker in a browser.
import { server } from "./serve.js";

const handle = server((message, transfer) => postMessage(message, { transfer }));
addEventListener("message", ({ data }) => handle(data));
