/** @file Asks that went to several chats, with the answers side by side. */

import { ChatName, RelativeTime } from "../../components/labels.js";
import { DeliveryStateTag } from "../../components/message.js";
import { EmptyState, QueryResult } from "../../components/placeholders.js";
import { useQuery } from "../../hooks/use-query.js";
import { html, joinClassNames } from "../../html.js";
import { getChatColorStyle } from "../../theme.js";

const NO_OPINIONS_TEXT = "When one question goes to several chats, their answers stand side by side here.";

/** The asks of one project that have several recipients. */
export function SecondOpinions({ projectId }) {
  const query = useQuery("opinions", {}, projectId);
  return html`
    <header><h2>Second opinions</h2></header>
    <${QueryResult} query=${query} render=${({ opinions }) => html`<${AskList} asks=${opinions} />`} />
  `;
}

function AskList({ asks }) {
  if (asks.length === 0) return html`<${EmptyState} title="No second opinions yet" text=${NO_OPINIONS_TEXT} />`;
  return html`
    <div class="opinions" tabindex="0" role="group" aria-label="Second opinions">
      ${asks.map((ask) => html`<${AskWithAnswers} ask=${ask} />`)}
    </div>
  `;
}

function AskWithAnswers({ ask }) {
  return html`
    <article>
      <div class="row">
        <${ChatName} chat=${ask.from} />
        <span class="muted">asked</span>
        <${RelativeTime} timestamp=${ask.sent_at} />
      </div>
      <p class="agent-text">${ask.text}</p>
      <div class="card-grid">${ask.answers.map((answer) => html`<${Answer} answer=${answer} />`)}</div>
    </article>
  `;
}

function Answer({ answer }) {
  return html`
    <div class="message" style=${getChatColorStyle(answer.from.id)}>
      <div class="row">
        <${ChatName} chat=${answer.from} />
        <${DeliveryStateTag} state=${answer.state} />
      </div>
      <p class=${joinClassNames("agent-text", !answer.text && "muted")}>${answer.text ?? "No answer yet."}</p>
    </div>
  `;
}
