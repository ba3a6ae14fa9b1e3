// A modal form dialog, and its fields.
import { discardDraft, useDraft } from "../lib/drafts.js";
import { sentence } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Problem } from "./basics.js";

/**
 * A modal form, open while it is rendered. `onSubmit(fields, formData)` may throw: the dialog then
 * shows the message and keeps what was typed. Otherwise it closes, and calls `onClose`. With a
 * `draft` name, typed text is kept until the form is submitted or cancelled. `review`, if set,
 * disables the action until the user has pressed the button that calls it.
 */
export function Dialog({ title, action, draft, review, isReady = true, onSubmit, onClose, children }) {
  const dialog = useRef(), form = useRef();
  const [{ isBusy, problem }, setState] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);
  useDraft(draft, form);
  const canSubmit = isReady && !isBusy && !review;
  const close = () => (discardDraft(draft), dialog.current?.close());

  async function submit(event) {
    event.preventDefault();
    if (!canSubmit) return;
    setState({ isBusy: true });
    const data = new FormData(event.target);
    try {
      await onSubmit(Object.fromEntries(data), data);
      close();
    } catch (error) {
      setState({ problem: error.message });
    }
  }

  return html`<dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
    <form ref=${form} class="stack" onSubmit=${submit}>
      <h2>${title}</h2>
      ${children}
      ${problem && html`<${Problem}>${sentence(problem)}<//>`}
      ${review && html`<div class="row"><button type="button" onClick=${() => (setState({}), review())}>Review the change</button></div>`}
      <div class="row end">
        <button type="button" onClick=${close}>Cancel</button>
        <button class="primary" aria-disabled=${!canSubmit}>${action}</button>
      </div>
    </form>
  </dialog>`;
}

/**
 * For a dialog that acts on a run or a task. Returns `seen`, the version that the dialog must show,
 * and `submit(request)`, which calls `request` with that version's fingerprint. Once the daemon has
 * refused it as out of date, `review` is set: pass it to the Dialog, to move on to `current`.
 */
export function useSeen(current) {
  const [{ seen, earlier, isRefused }, setState] = useState({ seen: current });
  const submit = (request) => request(seen.fingerprint).catch((error) => {
    if (error.status === 409) setState({ seen, earlier, isRefused: true });
    throw error;
  });
  const hasChanged = isRefused && current.fingerprint !== seen.fingerprint;
  return { seen, earlier, submit, review: hasChanged ? () => setState({ seen: current, earlier: seen }) : null };
}

/** A labelled input; with `rows`, a text area. */
export const Field = ({ label, ...input }) =>
  html`<label class="field">${label}<${input.rows ? "textarea" : "input"} ...${input} /></label>`;

export const Choice = ({ children, ...input }) =>
  html`<label class="choice"><input ...${input} /><span>${children}</span></label>`;
