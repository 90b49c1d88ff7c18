// The site's own page. Unlike a page that embeds the element, it takes a model from its address, and works offline.
import { engineUrl } from "./channel.js";
import "./tensorlathe.js";

/** The copy for working offline waits this long, so that it comes from the browser's cache and slows nothing. */
const SETTLING_MS = 3000;

const url = new URLSearchParams(location.search).get("url");
if (url) document.querySelector("tensor-lathe")?.setAttribute("src", url);

const script = `offline.js?engine=${engineUrl().pathname.split("/").pop()}`;
setTimeout(() => navigator.serviceWorker?.register(script).catch(() => {}), SETTLING_MS);
