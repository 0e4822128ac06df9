const REFRESH_MS = 5000;
const offline = document.getElementById("offline");
let updated = new Date();

function show(page) {
  const next = page.querySelector("main");
  for (const { id } of document.querySelectorAll("details[open]")) {
    page.getElementById(id)?.setAttribute("open", "");
  }
  const focused = document.activeElement;
  const controls = () => [...document.querySelectorAll("a, summary")];
  const position = controls().indexOf(focused);
  document.querySelector("main").replaceWith(next);
  controls()[position]?.focus({ preventScroll: true });
  document.title = page.title;
}

async function refresh() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(3 * REFRESH_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok || !page.getElementById("findings")) throw new Error("not the page");
    offline.hidden = true;
    // Someone who is copying a sentence keeps it.
    if (getSelection().isCollapsed) {
      show(page);
      updated = new Date();
    }
  } catch {
    offline.textContent = `The watchdog does not answer. This page is from ${updated.toLocaleString()}.`;
    offline.hidden = false;
    document.title = "No answer · triton-watchdog";
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
setTimeout(keepFresh, REFRESH_MS);
