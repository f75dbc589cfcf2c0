// Keeps the parts marked data-live fresh, and sends the forms. Text goes in as text only.
import { sendPurchases } from "/purchases.js";

const REFRESH_MS = 1000;
const FOCUSABLE = "a[href], button, summary, input, select, textarea, [tabindex]";
const $ = (id) => document.getElementById(id);
const served = new Map([...document.querySelectorAll("[data-live]")].map((e) => [e.id, e.innerHTML]));

function swap(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement;
  const selection = getSelection();
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return;
  if (part.querySelector("a:active, button:active, summary:active") || $("ask").open) return;
  served.set(part.id, fresh.innerHTML);
  const key = (e) => [e.getAttribute("href"), e.closest("[id]").id, e.ariaLabel ?? e.name].join();
  const twins = (wanted) => [...part.querySelectorAll(FOCUSABLE)].filter((e) => key(e) === wanted);
  const wanted = focused && key(focused);
  const index = focused && twins(wanted).indexOf(focused);
  const opened = [...part.querySelectorAll("details[open]")].map((e) => e.id);
  const scrolled = [...part.querySelectorAll(".scroll")].map((e) => e.scrollLeft);
  const typed = [...part.querySelectorAll(".fields input")].map((e) => [e.name, e.value]);
  part.replaceChildren(...fresh.childNodes);
  for (const [name, value] of typed) {
    const input = part.querySelector(`.fields input[name="${name}"]`);
    if (input) input.value = value;
  }
  opened.forEach((id) => $(id)?.setAttribute("open", ""));
  part.querySelectorAll(".scroll").forEach((e, n) => (e.scrollLeft = scrolled[n] ?? 0));
  if (focused) twins(wanted)[index]?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    $("stale").hidden = response.ok;
    for (const fresh of page.querySelectorAll("[data-live]")) {
      if ($(fresh.id) && served.get(fresh.id) !== fresh.innerHTML) swap($(fresh.id), fresh);
    }
  } catch {
    $("stale").hidden = false;
  }
}

async function keepFresh() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, Math.max(REFRESH_MS, 4 * (performance.now() - began)));
}

let quiet;
function say({ said, error, unknown }) {
  $("said").textContent = error ? `${unknown ? "Outcome unknown" : "Not done"}: ${error}` : said;
  $("said").className = unknown ? "warn" : error ? "bad" : "";
  clearTimeout(quiet);
  quiet = setTimeout(() => ($("said").textContent = ""), error ? 20000 : 6000);
}

function ask({ question, details, why }) {
  $("question").textContent = question;
  $("details").replaceChildren(
    ...details.map((line) => Object.assign(document.createElement("li"), { textContent: line })),
  );
  $("why").hidden = !why;
  $("reason").value = $("ask").returnValue = "";
  $("ask").showModal();
  return new Promise((resolve) => ($("ask").onclose = () => resolve($("ask").returnValue === "yes")));
}

async function post(url, fields) {
  return (await fetch(url, { method: "POST", body: new URLSearchParams(fields) })).json();
}

// Gives nothing if the operator declines the question.
async function sendForm(form, submitter) {
  const fields = new FormData(form, submitter);
  const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const answer = await post(url, fields);
  if (!answer.question) return answer;
  if (!(await ask(answer))) return null;
  fields.set("confirmed", "yes");
  fields.set("reason", $("reason").value);
  return post(url, fields);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const isPurchase = form === $("purchases");
    const answer = await (isPurchase ? sendPurchases(form, post) : sendForm(form, event.submitter));
    if (answer) say(answer);
    refresh();
  } catch {
    say({ error: "the inspector gave no answer, so this may or may not have taken effect", unknown: true });
  } finally {
    form.ariaBusy = null;
  }
});

// An answer can come sooner than the second click of a double click, or the repeat of a held key.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form button")) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.closest("form")) event.preventDefault();
});

// Each kind of fault takes its own keys.
function showFaultKeys() {
  const keys = $("fault-do").selectedOptions[0].dataset.keys.split(" ");
  for (const input of $("fault-do").form.querySelectorAll("input")) {
    input.disabled = input.parentElement.hidden = !keys.includes(input.name);
  }
}

function openTarget() {
  const target = $(location.hash.slice(1));
  if (target?.tagName !== "DETAILS") return;
  target.open = true;
  target.querySelector("summary").focus();
}

if ($("fault-do")) {
  $("fault-do").onchange = showFaultKeys;
  showFaultKeys();
}
addEventListener("hashchange", openTarget);
openTarget();
if (served.size) setTimeout(keepFresh, REFRESH_MS);
