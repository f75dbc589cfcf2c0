// Sends the forms, asks their questions and tells what came of them. Text goes in as text only.
import { refresh } from "/live.js";
import { prepareBatch, sendBatch } from "/batches.js";

const $ = (id) => document.getElementById(id);

let quiet;
function say(text, tone, lastsMs) {
  $("said").textContent = text;
  $("said").className = tone;
  clearTimeout(quiet);
  if (lastsMs) quiet = setTimeout(() => ($("said").textContent = ""), lastsMs);
}

function tell({ said, short_of, error, unknown }) {
  if (unknown) say(`Outcome unknown: ${error}`, "warn", 60000);
  else if (error) say(`Not done: ${error}`, "bad", 20000);
  else if (short_of) say(`${short_of}: ${said}`, "warn", 20000);
  else say(`Done: ${said}`, "", 6000);
}

function ask({ question, details, warnings, why, changed }) {
  const item = (className) => (textContent) =>
    Object.assign(document.createElement("li"), { className, textContent });
  $("question").textContent = question;
  $("changed").hidden = !changed;
  $("details").replaceChildren(...warnings.map(item("note warn")), ...details.map(item("")));
  $("why").hidden = !why;
  if (!changed) $("reason").value = "";
  $("ask").returnValue = "";
  $("ask").showModal();
  return new Promise((resolve) => ($("ask").onclose = () => resolve($("ask").returnValue === "yes")));
}

async function post(url, fields) {
  say("", "");
  quiet = setTimeout(() => say("Waiting for the answer…", "plain"), 1500);
  try {
    const response = await fetch(url, { method: "POST", body: new URLSearchParams(fields) });
    if (response.headers.get("content-type") === "application/json") return await response.json();
    // The inspector turns these away before it reads the form.
    if ([401, 403].includes(response.status)) return { error: await response.text() };
  } catch {
    // The request may have arrived all the same.
  } finally {
    say("", "");
  }
  return { error: "the inspector gave no answer, so this may or may not have taken effect", unknown: true };
}

// Gives nothing if the operator declines. The inspector asks again if its preview no longer holds.
async function sendForm(form, submitter) {
  const fields = new FormData(form, submitter);
  const url = submitter?.getAttribute("formaction") ?? form.getAttribute("action");
  for (;;) {
    const answer = await post(url, fields);
    if (!answer.question) return answer;
    if (!(await ask(answer))) return null;
    fields.set("confirmed", "yes");
    fields.set("previewed", answer.previewed);
    fields.set("reason", $("reason").value);
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    const answer = await (form.dataset.batch ? sendBatch(form, post) : sendForm(form, event.submitter));
    if (answer) tell(answer);
    else say("Left as it was: nothing was sent.", "plain", 6000);
    // Evidence, and leave to force a reset, are given for one action alone.
    if (answer?.said && form.matches("#resolution, #reset form")) form.reset();
    refresh();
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
$("leave").onclick = () => $("ask").close();

// Each kind of fault has its own fields.
function showFaultFields() {
  $("fault-fields").replaceChildren($(`fault-${$("fault-do").value}-fields`).content.cloneNode(true));
}

// Evidence is about one step, and must not be left standing under another.
let evidenceIsAbout = "";
function dropOthersEvidence(form) {
  const step = form.elements.ruling.value.split(" ")[0];
  if (step && evidenceIsAbout && step !== evidenceIsAbout) {
    form.elements.evidence.value = form.elements.result.value = "";
  }
  evidenceIsAbout = step || evidenceIsAbout;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "fault-do") showFaultFields();
  if (target.name === "ruling") dropOthersEvidence(target.form);
});
// A wait is given as `by` or as `p50` and `p99`, so the suggested `by` gives way.
document.addEventListener("input", ({ target }) => {
  const by = ["p50", "p99"].includes(target.name) && target.form.elements.by;
  if (by && by.value === by.defaultValue) by.value = "";
});
document.addEventListener("reset", () => (evidenceIsAbout = ""));

// A form can appear at any refresh, as when the lab comes up.
function prepareForms() {
  if ($("fault-fields")?.childElementCount === 0) showFaultFields();
  document.querySelectorAll("form[data-batch]").forEach(prepareBatch);
}

function openTarget() {
  const target = $(location.hash.slice(1));
  if (target?.tagName !== "DETAILS") return;
  target.open = true;
  target.querySelector("summary").focus();
}

document.addEventListener("refreshed", prepareForms);
prepareForms();
// Back brings a page as it was left, with the filters of the page that came after it.
addEventListener("pageshow", ({ persisted }) => persisted && $("filters")?.reset());
addEventListener("hashchange", openTarget);
openTarget();
