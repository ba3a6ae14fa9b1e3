// The operator's actions on a task. Each applies only to the task as its dialog showed it.
import { Dialog, Field, Notice, api, can, html, useSeen, useState } from "../../kit.js";
import { TaskBadge } from "./common.js";

const ACTIONS = {
  approve: { label: "Approve", effect: "This accepts the changes to protected paths in the commit that was checked, and closes the task. Read them first." },
  retry: { label: "Send back", effect: "Its agent goes on, with new limits." },
  cancel: { label: "Cancel task", effect: "Its agent stops. Its branch and files are kept." },
};

function available({ state, awaits_approval }) {
  if (state === "needs_person") return [...(awaits_approval ? ["approve"] : []), "retry", "cancel"];
  return ["open", "working"].includes(state) ? ["cancel"] : [];
}

export function TaskActions({ task }) {
  const [verb, setVerb] = useState();
  return html`${can("operate") && available(task).map((name) => html`
      <button key=${name} class=${name === "approve" ? "primary" : null} onClick=${() => setVerb(name)}>${ACTIONS[name].label}</button>`)}
    ${verb && html`<${ActionDialog} key="dialog" task=${task} verb=${verb} onClose=${() => setVerb()} />`}`;
}

function ActionDialog({ task, verb, onClose }) {
  const { seen, earlier, submit, review } = useSeen(task), { label, effect } = ACTIONS[verb];
  const act = ({ note }) => submit((if_match) => api(`tasks/${task.id}/${verb}`, { body: { note: note?.trim() || undefined, if_match } }));
  const diff = (from, until) => html`<pre>git diff ${from.slice(0, 12)} ${until.slice(0, 12)}</pre>`;
  return html`<${Dialog} title=${label} action=${label} draft="task ${task.id} ${verb}" review=${review}
    isReady=${available(seen).includes(verb)} onSubmit=${act} onClose=${onClose}>
    <p>${effect}</p>
    ${earlier && html`<p>${earlier.state === seen.state ? "It was sent back, and is again" : "It is now"} <${TaskBadge} state=${seen.state} /></p>
      ${seen.note && html`<${Notice}><span class="said">${seen.note}</span><//>`}`}
    ${verb === "approve" && seen.commit && diff(seen.base, seen.commit)}
    ${earlier?.commit && seen.commit && earlier.commit !== seen.commit && html`<p>New since you first looked:</p>${diff(earlier.commit, seen.commit)}`}
    ${verb === "retry" && html`<${Field} label="What to tell it" name="note" rows="3" />`}
  <//>`;
}
