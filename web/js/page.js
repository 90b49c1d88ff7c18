// The site's own page. Unlike a page that embeds the element, it takes a model from its address, and works offline.
import { hasGathered } from "./gather.js";
import { hasRelaxedSimd, timeForBackgroundDownloads } from "./parts.js";
import "./tensorlathe.js";
// The element would import this only once it starts.
import "./ui-loader.js";

const url = new URLSearchParams(location.search).get("url");
if (url) document.querySelector("tensor-lathe")?.setAttribute("src", url);

/**
 * Offers a reload once a newer version than this page's has been fetched. Only the user knows when no work would be lost.
 * @param {ServiceWorkerRegistration} registration
 */
async function offerUpdates(registration) {
  const notice = /** @type {HTMLElement} */ (document.querySelector("#update"));
  const watch = () => {
    if (registration.waiting && registration.active) notice.hidden = false;
    registration.installing?.addEventListener("statechange", watch, { once: true });
  };
  registration.addEventListener("updatefound", watch);
  navigator.serviceWorker.addEventListener("controllerchange", () => (notice.hidden = false));
  watch();
  notice.querySelector("[name=later]")?.addEventListener("click", () => (notice.hidden = true));
  notice.querySelector("[name=reload]")?.addEventListener("click", () => {
    // Another tab may have let the new version in already.
    if (!registration.waiting) return location.reload();
    registration.waiting.addEventListener("statechange", () => location.reload(), { once: true });
    registration.waiting.postMessage("take over");
  });
  // An installed app may stay open for weeks.
  document.addEventListener("visibilitychange", () => document.hidden || registration.update().catch(() => {}));
  await registration.update();
}

let isTouched = Boolean(url);
for (const type of ["pointerdown", "keydown", "click", "dragenter", "change"]) {
  addEventListener(type, () => (isTouched = true), { capture: true, once: true });
}

/**
 * The service worker isolates each page that it serves, and so gives it threads. The page of a first visit came before
 * it, and is reloaded if nothing has been done in it. A page that was itself reloaded never is, so there can be no loop.
 */
function reloadForThreads() {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  const wouldGain = !crossOriginIsolated && !navigator.serviceWorker.controller && top === window;
  if (wouldGain && navigation?.type === "navigate" && !isTouched && !hasGathered()) location.reload();
}

navigator.serviceWorker?.ready.then(reloadForThreads);

const script = `offline.js?engine=${hasRelaxedSimd() ? "relaxed" : "strict"}`;
timeForBackgroundDownloads()
  .then(() => navigator.serviceWorker?.register(script).then(offerUpdates))
  .catch(() => {});
