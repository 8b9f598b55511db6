// The buttons that acknowledge, silence and end a silence. Each asks for confirmation, then calls the JSON API.
const ACTION_TIMEOUT_SECONDS = 30;
const dialog = document.querySelector("dialog");
const fields = dialog.querySelector("form").elements;
let clicked; // The data attributes of the button that opened the dialog.

const ACTIONS = {
  acknowledge: {
    button: "Acknowledge",
    question: ({ sla, target }) => `Acknowledge “${sla}” of ${target}?`,
    effect: "Reminders and repeats of this incident stop. Its recovery is still sent, and so is any new miss.",
    request: ({ sla, target, incident }) => ({
      method: "POST",
      body: { target, sla, until_recovered: true, incident_ids: [incident], reason: fields.reason.value },
    }),
    confirmation: ({ sla, target }) => `“${sla}” of ${target} is acknowledged until it recovers.`,
  },
  silence: {
    button: "Silence",
    question: ({ sla, target }) => `Silence “${sla}” of ${target}?`,
    effect: "Its alerts are held. Whatever is still late when the silence ends is sent then.",
    request: ({ sla, target }) => ({
      method: "POST",
      body: {
        target,
        sla: fields.all.checked || fields.downstream.checked ? null : sla,
        for: fields.for.value,
        downstream: fields.downstream.checked,
        reason: fields.reason.value,
      },
    }),
    confirmation: ({ target }, { sla, until }) =>
      `${sla ? `“${sla}” of ${target}` : target} is silenced until ${timeFormat.format(new Date(until))}.`,
  },
  end: {
    button: "End it",
    question: ({ target }) => `End the silence of ${target}?`,
    effect: "Reminders begin again. Whatever it has held, and is still late, is sent within a minute.",
    request: ({ id }) => ({ method: "DELETE", path: `/${encodeURIComponent(id)}` }),
    confirmation: ({ target }) => `The silence of ${target} has ended.`,
  },
};

document.addEventListener("click", (click) => {
  const button = click.target.closest("[data-action]");
  if (!button) return;
  clicked = { ...button.dataset };
  const action = ACTIONS[clicked.action];
  dialog.querySelector("form").reset();
  byId("question").textContent = action.question(clicked);
  byId("effect").textContent = action.effect;
  byId("confirm").textContent = action.button;
  byId("refused").textContent = "";
  fields.reason.required = clicked.action === "silence";
  for (const label of dialog.querySelectorAll("[data-for]")) label.hidden = !label.dataset.for.includes(clicked.action);
  dialog.showModal();
});

byId("cancel").addEventListener("click", () => dialog.close());
fields.downstream.addEventListener("change", () => (fields.all.checked ||= fields.downstream.checked));

dialog.addEventListener("submit", async (submit) => {
  submit.preventDefault();
  const action = ACTIONS[clicked.action];
  const { method, path = "", body } = action.request(clicked);
  byId("confirm").disabled = true;
  const reply = await fetch(`${document.body.dataset.api}/silences${path}`, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(ACTION_TIMEOUT_SECONDS * 1000),
  }).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  byId("confirm").disabled = false;
  if (!reply?.ok) {
    const reason = reply?.status === 401 ? "Your login has ended. Sign in, and try again." : answer?.detail;
    byId("refused").textContent =
      typeof reason === "string" ? reason : "Airflow did not answer, so it may not have been done. Look, and try again.";
    return refresh();
  }
  dialog.close();
  await show(shownQuery, { isRefresh: true });
  byId("notice").textContent = action.confirmation(clicked, answer);
  byId("notice").hidden = false;
  setTimeout(() => (byId("notice").hidden = true), 10_000);
});
