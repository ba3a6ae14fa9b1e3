// The Runs view: the list of runs, or one run.
import { html, stylesheet } from "../kit.js";
import { Run } from "./runs/run.js";
import { List } from "./runs/list.js";

await stylesheet(import.meta.url);

export default function Runs({ rest, query }) {
  const id = rest || query.id;
  return id ? html`<${Run} key=${id} id=${id} />` : html`<${List} query=${query} />`;
}
