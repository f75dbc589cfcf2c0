// A batch of purchases gets its ids before it is sent, and keeps them until its outcome is known.
// They are kept in the tab, so that they outlast a reload and a restart of the inspector.
const KEY = "unknown purchases";
const $ = (id) => document.getElementById(id);
const unknownBatch = () => JSON.parse(sessionStorage.getItem(KEY));

function show(form) {
  const batch = unknownBatch();
  $("unknown-batch").hidden = !batch;
  $("unknown-ids").textContent = batch?.ids ?? "";
  form.querySelector("button.main").textContent = batch ? "Purchase: send the same again" : "Purchase";
  for (const input of form.querySelectorAll("input")) {
    input.readOnly = Boolean(batch);
    if (batch) input.value = batch.fields[input.name];
  }
}

export async function sendPurchases(form, post) {
  const earlier = unknownBatch();
  try {
    const batch = earlier ?? (await post("/do/number-purchases", new FormData(form)));
    if (batch.unknown) return { error: "the inspector gave no answer, and no purchase was sent" };
    if (batch.error) return batch;
    sessionStorage.setItem(KEY, JSON.stringify(batch));
    const answer = await post("/do/purchase", batch.fields);
    // That a second sending was refused says nothing about the first.
    if (earlier && answer.error) return { ...answer, unknown: true };
    if (!answer.unknown) sessionStorage.removeItem(KEY);
    return answer;
  } finally {
    if (form.isConnected) show(form);
  }
}

// Does nothing for a form that it has prepared before.
export function showPurchases(form) {
  if ($("forget-batch").onclick) return;
  $("forget-batch").onclick = () => {
    sessionStorage.removeItem(KEY);
    show(form);
    form.querySelector("input").focus();
  };
  show(form);
}
