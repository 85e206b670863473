// Keeps a live page current by asking for it again. The server makes all the markup.
const INTERVAL_MS = 2000;
const PATIENCE_MS = 15000;

async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
      fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    } catch {
      // The notice below says so.
    }
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh) document.querySelector("main").replaceWith(fresh);
  }
  setTimeout(refresh, INTERVAL_MS);
}

if (document.querySelector("main[data-live]")) setTimeout(refresh, INTERVAL_MS);
