// Keeps the parts marked data-live fresh, and sends the forms. Text goes in as text only.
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
function say(words, isError) {
  $("said").textContent = isError ? `Not done: ${words}` : words;
  $("said").className = isError ? "bad" : "";
  clearTimeout(quiet);
  quiet = setTimeout(() => ($("said").textContent = ""), isError ? 20000 : 6000);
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

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const url = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  const send = async () => (await fetch(url, { method: "POST", body })).json();
  try {
    let answer = await send();
    if (answer.question) {
      if (!(await ask(answer))) return;
      body.set("confirmed", "yes");
      body.set("reason", $("reason").value);
      answer = await send();
    }
    say(answer.error ?? answer.said, "error" in answer);
    refresh();
  } catch {
    say("The inspector gave no answer, so it is unknown whether this took effect.");
  } finally {
    form.ariaBusy = null;
  }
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
