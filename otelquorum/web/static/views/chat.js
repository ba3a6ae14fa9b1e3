// The Chat view: the user's conversation with the lead agent, and the workers' events.
import {
  Card, Empty, Heading, Pending, Problem, api, can, html, newIdempotencyKey, saveDraft, sentence, to, useApi, useDraft,
  useRef, useState,
} from "../kit.js";
import { AgentBadge, AgentLink, FAST_POLL, TaskLink } from "./supervisor/common.js";
import { PermissionRequests } from "./supervisor/permissions.js";
import { Transcript, useTranscript } from "./supervisor/transcript.js";

export default function Chat() {
  const conversation = useTranscript("conversation"), { data, error, entries } = conversation;
  const team = useApi("agents", {}, FAST_POLL).data;
  return html`<${Heading} title="Chat" note="The lead files tasks. The supervisor assigns them, and closes them on evidence." />
    ${data && entries ? html`<div class="split">
      <section class="card talk">
        ${entries.length
          ? html`<${Transcript} label="Conversation" ...${conversation} />`
          : html`<${Empty} title="Nothing yet" icon="agent">What is said, and what happens to each task, shows here.<//>`}
        ${!data.has_lead
          ? html`<p class="composer muted"><span>There is no lead agent. Set <code>supervisor.lead</code>, or <a href=${to("/tasks")}>file tasks yourself</a>.</span></p>`
          : can("operate") && html`<${Composer} isBusy=${data.is_busy} />`}
      </section>
      <div class="stack"><${PermissionRequests} /><${Card} title="Agents" flush><ul class="list crew">${team?.agents.map((agent) => html`
        <li key=${agent.name} class="row">
          <${AgentLink} name=${agent.name} />
          <span class="row"><${TaskLink} id=${agent.task} /><${AgentBadge} state=${agent.state} /></span>
        </li>`)}
      </ul><//></div>
    </div>` : html`<${Pending} error=${error} />`}`;
}

function Composer({ isBusy }) {
  const [{ isSending, problem }, setState] = useState({}), form = useRef();
  useDraft("chat", form);

  async function send(event) {
    event.preventDefault();
    const { text: field, idempotency_key: key, sent } = event.target.elements, text = field.value;
    if (isSending || !text.trim()) return;
    setState({ isSending: true });
    // The same text keeps its key, so that a resend after a lost reply reaches the lead once.
    if (sent.value !== text) [sent.value, key.value] = [text, newIdempotencyKey()];
    saveDraft("chat", event.target);
    try {
      await api("conversation", { body: { text, idempotency_key: key.value } });
      field.value = field.value.replace(text, ""); // more may have been typed meanwhile
      sent.value = "";
      saveDraft("chat", event.target);
      setState({});
    } catch (error) {
      setState({ problem: error.message });
    }
  }

  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }

  return html`<form ref=${form} class="composer" onSubmit=${send}>
    <input type="hidden" name="sent" /><input type="hidden" name="idempotency_key" />
    ${problem && html`<${Problem}>${sentence(problem)}<//>`}
    <textarea name="text" rows="2" aria-label="Message to the lead" placeholder="Say what needs doing" onKeyDown=${onKeyDown} />
    <div class="row">
      <span class="muted small" role="status">${isBusy ? "The lead is answering…" : "Shift and Enter make a new line."}</span>
      <button class="primary" aria-disabled=${!!isSending}>Send</button>
    </div>
  </form>`;
}
