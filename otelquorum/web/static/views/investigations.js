import {
  Card, Empty, Heading, Pager, Pending, Problem, Table, Time, WindowPicker, api, can, count, discardDraft, go, html,
  sentence, stylesheet, to, useApi, useDraft, useEffect, useRef, useState, windowOf, withQuery,
} from "../kit.js";
import { Report } from "./investigations/report.js";

await stylesheet(import.meta.url);

const MAX_QUESTION = 2000;
const WINDOWS = { "": "Default time", "15m": "Last 15 minutes", "1h": "Last hour", "6h": "Last 6 hours", "24h": "Last 24 hours" };

export default function Investigations({ rest, query }) {
  useApi(can("investigate") ? null : "page"); // only a poll can tell of an outage, or its end
  if (!can("investigate")) {
    return html`<${Heading} title="Investigations" />
      <${Empty} title="Your token lacks the scope investigate">
        Answers quote logs and may spend model calls. Sign in with a token that has that scope, or operate.
      <//>`;
  }
  if (rest) return html`<${Report} id=${rest} />`;
  return html`<${Heading} title="Investigations" note="Ask what happened, and get a cause with its evidence. It only reads." />
    <${Ask} query=${query} />
    <${Earlier} query=${query} />`;
}

function Ask({ query }) {
  const [{ isSending, problem }, setSending] = useState({}), form = useRef();
  useDraft("question", form);
  function ask(body, options) {
    setSending({ isSending: true });
    api("investigations", { body: { ...body, ...windowOf(query) } }).then(
      ({ id }) => (body.question && discardDraft("question"), go(to(`/investigations/${id}`), options)),
      (error) => setSending({ problem: error.message }),
    );
  }
  // Its address is replaced, so that neither Back nor a reload starts another.
  useEffect(() => void (query.run && ask({ run_id: query.run }, { replace: true })), [query.run]);
  function submit(event) {
    event.preventDefault();
    // Not `maxlength`, which cuts pasted text without a word.
    const question = event.target.question.value.trim(), { length } = [...question];
    if (length > MAX_QUESTION) setSending({ problem: `This question has ${count(length)} characters, and the limit is ${count(MAX_QUESTION)}. Shorten it.` });
    else if (question || query.node) ask({ question, node: query.node });
    else setSending({ problem: "Type a question." });
  }

  return html`<form ref=${form} class="row ask" onSubmit=${submit}>
      <input name="question" aria-label="Question" required=${!query.node} autocomplete="off"
        placeholder=${query.node ? "What is wrong with it?" : "Why is checkout failing?"} />
      <${WindowPicker} query=${query} choices=${WINDOWS} />
      <button class="primary" disabled=${isSending}>Investigate</button>
    </form>
    ${query.node && html`<p class="subject">About <strong>${query.node}</strong>, unless the question names another node.${" "}
      <a href=${withQuery({ node: null })}>Ask about the whole system</a></p>`}
    ${problem && html`<${Problem}>${sentence(problem)}<//>`}`;
}

function Earlier({ query }) {
  const { data, error } = useApi("investigations", { cursor: query.cursor });
  if (!data) return html`<${Pending} error=${error} />`;
  const columns = {
    Question: ({ id, question }) => html`<a href=${to(`/investigations/${id}`)}>${question}</a>`,
    Cause: ({ state, cause, refused }) => cause ?? html`<span class="muted">${refused ? "Could not answer" : state === "done" ? "None named" : sentence(state)}</span>`,
    Asked: ({ asked_at, asked_by }) => html`<span><${Time} at=${asked_at} />${asked_by && ` by ${asked_by}`}</span>`,
  };
  return html`<${Card} title="Asked so far" flush>
    ${data.investigations.length
      ? html`<${Table} label="Investigations" columns=${columns} rows=${data.investigations} rowKey=${({ id }) => id} />`
      : html`<${Empty} title="Nothing has been asked">
          Ask why something is wrong, or for data: “how many errors did billing log in the last hour?”
        <//>`}
  <//><${Pager} query=${query} next=${data.next} />`;
}
