// Keeps a live page current by asking for it again. The server makes all the markup.
const INTERVAL_MS = 2000;
const PATIENCE_MS = 15000;
// A verdict that has not been confirmed for this long is withdrawn.
const STALE_MS = 10000;

let confirmedAt = performance.now();
let isAsking = false;

function showStale(isStale) {
  document.getElementById("stale").hidden = !isStale;
  const health = document.querySelector(".health");
  if (isStale && health) {
    health.className = "card health unknown";
    health.replaceChildren(Object.assign(document.createElement("h1"), { textContent: "The cluster's health is unknown." }));
  }
}

async function ask() {
  try {
    const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  } catch {
    return null;
  }
}

async function refresh() {
  if (performance.now() - confirmedAt > STALE_MS) showStale(true);
  if (document.hidden || isAsking) return;
  isAsking = true;
  const fresh = await ask();
  isAsking = false;
  showStale(fresh === null);
  if (fresh === null) return;
  confirmedAt = performance.now();
  // Selected text holds the figures still, but not through a change of health.
  const shown = document.querySelector("main");
  const [before, after] = [shown, fresh].map((main) => main.querySelector(".health")?.textContent);
  if (getSelection().isCollapsed || before !== after) shown.replaceWith(fresh);
}

if (document.querySelector("main[data-live]")) {
  setInterval(refresh, INTERVAL_MS);
  document.addEventListener("visibilitychange", refresh);
}
