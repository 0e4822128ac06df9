const REFRESH_MS = 5000;
const offline = document.getElementById("offline");
let updated = new Date();

// The page is changed in place, so that a selection, the focus and what is unfolded all stay.
function update(old, next) {
  if (old.isEqualNode(next)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return updateText(old, next.data);
  if ("unfolded" in next.dataset && !("unfolded" in old.dataset)) old.open = true;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === next.getAttribute(name)) continue;
    if (next.hasAttribute(name)) old.setAttribute(name, next.getAttribute(name));
    else old.removeAttribute(name);
  }
  updateChildren(old, next);
}

function updateText(node, text) {
  const shortest = Math.min(node.length, text.length);
  let head = 0;
  let tail = 0;
  while (head < shortest && node.data[head] === text[head]) head++;
  while (head + tail < shortest && node.data.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, node.length - head - tail, text.slice(head, text.length - tail));
}

// A child with an id is matched by that, and any other by its place.
function updateChildren(old, next) {
  const wanted = new Set([...next.children].map((child) => child.id));
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  let place = old.firstChild;
  const drop = () => {
    const dropped = place;
    place = place.nextSibling;
    dropped.remove();
  };
  for (const child of [...next.childNodes]) {
    const known = byId.get(child.id);
    while (place && (place.id ? !wanted.has(place.id) : known)) drop();
    const match = known ?? (!child.id && !place?.id && place?.nodeName === child.nodeName ? place : null);
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match ?? child, place);
    if (match) update(match, child);
  }
  while (place) drop();
}

// What the reader has pointed at, or else the first thing on the screen.
function beingRead(page) {
  const parts = "form, article, tr[id], .row[id]";
  const pointedAt = [document.activeElement, getSelection().anchorNode?.parentElement].map((node) => node?.closest(parts));
  return [...pointedAt, ...document.querySelectorAll(parts)].find((part) => {
    const box = part?.getBoundingClientRect();
    return box?.height && box.bottom > box.height / 2 && box.top < innerHeight && page.getElementById(part.id);
  });
}

// Moving an element drops its focus, and one with no id may be reused for something else. So it is found again.
function keepingFocus(change) {
  const focused = document.activeElement;
  const { localName, textContent } = focused;
  const part = focused.closest("main [id]");
  change();
  const now = part && document.getElementById(part.id);
  if (!now) return;
  const alike = [...now.querySelectorAll(localName)].filter((one) => one.textContent === textContent);
  const target = part === focused ? now : alike.includes(focused) ? focused : (alike[0] ?? focused);
  if (target === document.activeElement) return;
  for (const fold of document.querySelectorAll("details")) {
    if (fold.contains(target) && fold.firstElementChild !== target) fold.open = true;
  }
  target.focus({ preventScroll: true });
}

function show(page) {
  const part = scrollY > 0 && beingRead(page);
  const top = part && part.getBoundingClientRect().top;
  keepingFocus(() => update(document.querySelector("main"), page.querySelector("main")));
  if (part) scrollBy(0, document.getElementById(part.id).getBoundingClientRect().top - top);
  document.title = page.title;
}

async function refresh() {
  const query = location.search;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(3 * REFRESH_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok || !page.getElementById("findings")) throw new Error("not the page");
    if (query !== location.search) return;
    offline.hidden = true;
    show(page);
    updated = new Date();
  } catch {
    const time = updated.toISOString().slice(0, 19).replace("T", " ");
    offline.textContent = `The watchdog does not answer. This page is from ${time} UTC.`;
    offline.hidden = false;
    document.title = "No answer · triton-watchdog";
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

let typing;
document.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    history.replaceState(null, "", `?${new URLSearchParams(new FormData(target.form))}#models`);
    refresh();
  }, 200);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.getElementById("freshness").textContent = "Updates itself";
setTimeout(keepFresh, REFRESH_MS);
