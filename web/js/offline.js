// The site's service worker. It keeps one whole version of the site, so that the page works offline. It also
// adds the headers that let the page have threads, which a static host may not send.

/** The build writes these in. */
const VERSION = "";
const FILES = [""];

const worker = /** @type {any} */ (self);
const PREFIX = `tensorlathe ${worker.registration.scope} `;
const isRelaxed = new URL(location.href).searchParams.get("engine") === "relaxed";

/**
 * A part of the engine may have a twin for relaxed SIMD. Only the one that this browser runs is kept.
 * @param {string} path
 */
function suitsThisBrowser(path) {
  if (path.includes("-relaxed.")) return isRelaxed;
  return !(isRelaxed && FILES.includes(path.replace(".", "-relaxed.")));
}

worker.addEventListener("install", (/** @type {any} */ event) => {
  const wanted = FILES.filter(suitsThisBrowser);
  const requests = ["./", ...wanted].map((path) => new Request(path, { cache: "no-cache" }));
  event.waitUntil(caches.open(PREFIX + VERSION).then((cache) => cache.addAll(requests)));
});

worker.addEventListener("activate", (/** @type {any} */ event) => {
  const isOld = (/** @type {string} */ key) => key.startsWith(PREFIX) && key !== PREFIX + VERSION;
  event.waitUntil(caches.keys().then((keys) => Promise.all(keys.filter(isOld).map((key) => caches.delete(key)))));
});

// A new version waits until no page uses the old one, or until the user asks for it.
worker.addEventListener("message", () => worker.skipWaiting());

/** @param {Response} response */
function isolating(response) {
  // Such is a redirection, whose headers are hidden.
  if (response.status === 0) return response;
  const isolated = new Response(response.body, response);
  isolated.headers.set("Cross-Origin-Opener-Policy", "same-origin");
  isolated.headers.set("Cross-Origin-Embedder-Policy", "require-corp");
  return isolated;
}

worker.addEventListener("fetch", (/** @type {any} */ event) => {
  const path = event.request.url.split("?")[0].replace(worker.registration.scope, "");
  if (path !== "" && !FILES.includes(path)) return;
  const kept = caches.match(event.request, { cacheName: PREFIX + VERSION, ignoreSearch: true });
  event.respondWith(kept.then((response) => response ?? fetch(event.request)).then(isolating));
});
