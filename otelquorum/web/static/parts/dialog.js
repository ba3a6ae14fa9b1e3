// A modal form dialog, and its fields.
import { sentence } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Problem } from "./basics.js";

/**
 * A modal form, open while it is rendered. `onSubmit(fields, formData)` may throw: the dialog then
 * shows the message and keeps what was typed. Otherwise it closes, and calls `onClose`.
 */
export function Dialog({ title, action, onSubmit, onClose, children }) {
  const dialog = useRef();
  const [{ isBusy, problem }, setState] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);

  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    setState({ isBusy: true });
    const form = new FormData(event.target);
    try {
      await onSubmit(Object.fromEntries(form), form);
      dialog.current?.close();
    } catch (error) {
      setState({ problem: error.message });
    }
  }

  return html`<dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
    <form class="stack" onSubmit=${submit}>
      <h2>${title}</h2>
      ${children}
      ${problem && html`<${Problem}>${sentence(problem)}<//>`}
      <div class="row end">
        <button type="button" onClick=${() => dialog.current.close()}>Cancel</button>
        <button class="primary" aria-disabled=${!!isBusy}>${action}</button>
      </div>
    </form>
  </dialog>`;
}

/** A labelled input; with `rows`, a text area. */
export const Field = ({ label, ...input }) =>
  html`<label class="field">${label}<${input.rows ? "textarea" : "input"} ...${input} /></label>`;

export const Choice = ({ children, ...input }) =>
  html`<label class="choice"><input ...${input} /><span>${children}</span></label>`;
