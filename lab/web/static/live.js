// Keeps the page current. Whenever it is not, the header says how old the page is, and why.
import { patch } from "/patch.js";

const REST_MS_MIN = 1000;
const REST_MS_MAX = 3000;
const AGE_MS_MAX = 4000;
const PATIENCE_MS = 15000;
const $ = (id) => document.getElementById(id);

// When the request for what is shown was sent. Nothing on the page is older than that.
let shownAt = Date.now() - performance.now();
// Why the latest request brought nothing to show.
let trouble = "";

function showAge() {
  const age = Date.now() - shownAt;
  const isStale = Boolean(trouble) || age > AGE_MS_MAX;
  const seconds = Math.round(age / 1000);
  const old = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  document.body.classList.toggle("stale", isStale);
  $("state").hidden = isStale;
  $("stale").hidden = !isStale;
  $("age").textContent = isStale ? `as of ${old} ago: ${trouble || "waiting for a newer page"}` : "";
}

async function fetchPage() {
  let response, text;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await response.text();
  } catch {
    return { problem: "the inspector does not answer" };
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.getElementById("main")) return { problem: text.slice(0, 200) || `status ${response.status}` };
  // What was last known is of more use than an error page, unless that is all there has been.
  const cause = page.getElementById("cause")?.textContent;
  return cause && !$("cause") ? { problem: cause } : { page };
}

export async function refresh() {
  const askedAt = Date.now();
  const { page, problem } = await fetchPage();
  if (askedAt < shownAt && shownAt <= Date.now()) return; // A later request was answered first.
  trouble = problem ?? "";
  if (page) {
    shownAt = askedAt;
    document.title = page.title;
    for (const id of ["state", "main"]) patch($(id), page.getElementById(id));
    document.dispatchEvent(new Event("refreshed"));
  }
  showAge();
}

async function keepFresh() {
  const began = performance.now();
  try {
    if (!document.hidden) await refresh();
  } finally {
    // A slow page rests as long as it took, to leave the lab some of the machine.
    setTimeout(keepFresh, Math.min(Math.max(performance.now() - began, REST_MS_MIN), REST_MS_MAX));
  }
}

document.addEventListener("visibilitychange", () => {
  showAge();
  if (!document.hidden) refresh();
});
setInterval(showAge, 500);
setTimeout(keepFresh, REST_MS_MIN);
