// A batch of sagas gets its ids before it is sent, and keeps them until its outcome is known.
// They are kept in the tab, so that they outlast a reload and a restart of the inspector.
const keyOf = (form) => `unknown batch of ${form.dataset.batch}`;
const unknownBatch = (form) => JSON.parse(sessionStorage.getItem(keyOf(form)));

function show(form) {
  const batch = unknownBatch(form);
  const button = form.querySelector("button.main");
  form.querySelector(".unknown-batch").hidden = !batch;
  form.querySelector(".unknown-batch b").textContent = batch?.ids ?? "";
  button.textContent = button.dataset.words + (batch ? ": send the same again" : "");
  for (const field of form.querySelectorAll("input, select, textarea")) {
    field.disabled = Boolean(batch);
    if (batch) field.value = batch.fields[field.name] ?? "";
  }
  if (batch) form.closest("details")?.setAttribute("open", "");
}

export async function sendBatch(form, post) {
  const earlier = unknownBatch(form);
  const url = form.getAttribute("action");
  try {
    const batch = earlier ?? (await post(url.replace("/do/", "/do/number-"), new FormData(form)));
    if (batch.unknown) return { error: "no ids could be chosen, so nothing was sent" };
    if (batch.error) return batch;
    sessionStorage.setItem(keyOf(form), JSON.stringify(batch));
    const answer = await post(url, batch.fields);
    // That a second sending was refused says nothing about the first.
    if (earlier && answer.error) return { ...answer, unknown: true };
    if (!answer.unknown) sessionStorage.removeItem(keyOf(form));
    return answer;
  } finally {
    if (form.isConnected) show(form);
  }
}

// Does nothing for a form that it has prepared before.
export function prepareBatch(form) {
  const forget = form.querySelector(".unknown-batch button");
  if (forget.onclick) return;
  forget.onclick = () => {
    sessionStorage.removeItem(keyOf(form));
    show(form);
    form.querySelector("label > *:is(input, select, textarea)").focus();
  };
  show(form);
}
