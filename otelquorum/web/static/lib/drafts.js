// Keeps typed text for the life of the tab, so that leaving a view does not lose it.
import { useLayoutEffect } from "./ui.js";

const PREFIX = "draft:";
const FIELDS = "textarea[name], input[name]:not([type=radio], [type=checkbox], [type=password])";

/** Restores a form's text fields from the draft `name`, and saves each edit to it. */
export function useDraft(name, formRef) {
  useLayoutEffect(() => {
    const form = formRef.current;
    if (!name || !form) return;
    const saved = JSON.parse(sessionStorage[PREFIX + name] ?? "{}");
    for (const field of form.querySelectorAll(FIELDS)) field.value = saved[field.name] ?? field.value;
    const save = () => saveDraft(name, form);
    form.addEventListener("input", save);
    return () => form.removeEventListener("input", save);
  }, [name]);
}

export function saveDraft(name, form) {
  const fields = [...form.querySelectorAll(FIELDS)].map((field) => [field.name, field.value]);
  try {
    sessionStorage[PREFIX + name] = JSON.stringify(Object.fromEntries(fields));
  } catch {
    discardDraft(name); // it is over the browser's quota, and an older draft would mislead
  }
}

export const discardDraft = (name) => sessionStorage.removeItem(PREFIX + name);

export function discardAllDrafts() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}
