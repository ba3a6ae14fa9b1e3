// Transcripts and the chat's log: whole messages a page at a time, with new chunks added as they arrive.
import {
  Card, Notice, Pending, api, clock, dateTime, day, html, sentence, useApi, useLayoutEffect, useRef, useState,
} from "../../kit.js";
import { AgentLink, FAST_POLL, TaskLink } from "./common.js";

const MESSAGES_PER_PAGE = 100;
const CHUNKS_PER_POLL = 1000;
const COLLAPSED = { prompt: "Prompt", thought: "Thought", tool: "Tool", plan: "Plan" };

/** Reads the last page once, and then polls for what follows. `data` is the latest response. */
export function useTranscript(path, filter = {}) {
  const [log, setLog] = useState(), [problem, setProblem] = useState();
  const pin = () => log && { after: log.lastId, limit: CHUNKS_PER_POLL };
  const { data, error, isPinned } = useApi(path, { ...filter, limit: MESSAGES_PER_PAGE }, { ...FAST_POLL, pin, cache: false });
  useLayoutEffect(() => {
    if (!data || error) return;
    setLog((known) => {
      const { entries, earlier, lastId } = isPinned ? known : { entries: [], earlier: data.earlier, lastId: 0 };
      const added = data.entries.filter((entry) => entry.id > lastId);
      return isPinned && !added.length ? known : { entries: joinChunks([...entries, ...added]), earlier, lastId: added.at(-1)?.id ?? 0 };
    });
  }, [data]);

  const showEarlier = () => api(path, { query: { ...filter, before: log.earlier, limit: MESSAGES_PER_PAGE } }).then(
    (page) => {
      setProblem();
      setLog((known) => (known.earlier !== log.earlier ? known
        : { ...known, entries: joinChunks([...page.entries, ...known.entries]), earlier: page.earlier }));
    },
    (failure) => setProblem(failure.message),
  );
  return { data, error, problem, entries: log?.entries, showEarlier: log?.earlier ? showEarlier : null };
}

/** Joins the chunks of each streamed message. Other agents' events may fall between them. */
function joinChunks(entries) {
  const messages = [], lastOf = new Map();
  for (const entry of entries) {
    const last = lastOf.get(entry.agent);
    if (["message", "thought"].includes(entry.kind) && last?.kind === entry.kind && last.task === entry.task) {
      last.text += entry.text;
    } else {
      messages.push({ ...entry });
      lastOf.set(entry.agent, messages.at(-1));
    }
  }
  return messages;
}

/** It follows the end, unless the reader has scrolled back. Earlier pages do not move what is in view. */
export function Transcript({ label, entries, showEarlier, problem }) {
  const box = useRef(), isAtEnd = useRef(true), fromEnd = useRef(null);
  useLayoutEffect(() => {
    const { scrollHeight } = box.current;
    if (fromEnd.current?.firstId !== entries[0].id && fromEnd.current) {
      box.current.scrollTop = scrollHeight - fromEnd.current.distance;
      fromEnd.current = null;
    } else if (isAtEnd.current) box.current.scrollTop = scrollHeight;
  }, [entries]);
  const onScroll = ({ target }) => (isAtEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < 40);
  function onEarlier() {
    fromEnd.current = { firstId: entries[0].id, distance: box.current.scrollHeight - box.current.scrollTop };
    showEarlier();
  }
  return html`<div class="transcript" role="log" aria-label=${label} tabindex="0" ref=${box} onScroll=${onScroll}>
    ${showEarlier && html`<button key="earlier" onClick=${onEarlier}>Show earlier</button>`}
    ${problem && html`<${Notice} tone="bad" icon="alarm">${sentence(problem)}<//>`}
    ${entries.flatMap((entry, index) => [
      (!index || day(entry.at) !== day(entries[index - 1].at)) &&
        html`<p key="day ${entry.id}" class="date muted small">${day(entry.at)} ${new Date(entry.at).getFullYear()}</p>`,
      html`<${Entry} key=${entry.id} ...${entry} />`,
    ])}
  </div>`;
}

function Entry({ kind, agent, task, at, text }) {
  const time = html`<time class="muted small" datetime=${at} title=${dateTime(at)}>${clock(at)}</time>`;
  if (kind === "no_answer") return html`<div class="entry">${time}<${Notice}><span class="said">${text}</span><//></div>`;
  if (kind === "event") {
    return html`<div class="entry event">${time}<div>
      <span class="whose"><${TaskLink} id=${task} /> <${AgentLink} name=${agent} /></span> <span class="said">${text}</span>
    </div></div>`;
  }
  if (kind in COLLAPSED) {
    return html`<div class="entry">${time}<details>
      <summary>${COLLAPSED[kind]}: ${text.trim().split("\n")[0].slice(0, 200)}</summary><pre>${text}</pre>
    </details></div>`;
  }
  return html`<div class="entry ${kind}">${time}<div>
    <strong>${kind === "person" ? "You" : agent}</strong><p class="said">${text.trim()}</p>
  </div></div>`;
}

/** The transcript of an agent or a task. */
export function TranscriptCard({ agent, task }) {
  const transcript = useTranscript("transcript", { agent, task }), { entries, error } = transcript;
  return html`<${Card} title="Transcript" flush>
    ${!entries ? html`<${Pending} error=${error} />`
      : entries.length ? html`<${Transcript} label="Transcript" ...${transcript} />` : html`<p class="pending">Nothing yet.</p>`}
  <//>`;
}
