/** @file The messages of one thread or one search. */

import { requestConfirmation, runMutation } from "../../actions.js";
import { ChatName } from "../../components/labels.js";
import { Message } from "../../components/message.js";
import { EmptyState, QueryResult } from "../../components/placeholders.js";
import { formatCount } from "../../format.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { useState } from "../../vendor/hooks.js";
import { INITIAL_LIMIT, LoadEarlierButton } from "./pagination.js";
import { getOutgoingParticipant, getParticipantIds } from "./threads.js";

const DELETE_WARNING =
  "It is erased for everyone who got it, from the store and from NCP's backups. Open asks and held messages stay.";

/** The messages of `thread`, or those that match `searchText`. Exactly one of the two is given. */
export function MessageLog({ projectId, thread, searchText }) {
  const [limit, setLimit] = useState(INITIAL_LIMIT);
  const participantIds = thread && getParticipantIds(thread);
  const outgoingSenderId = thread && getOutgoingParticipant(thread).id;
  const query = useQuery("messages", { between: participantIds, query: searchText, limit }, projectId);

  function renderMessages({ messages, is_all: isComplete }) {
    if (messages.length === 0) {
      return html`<${EmptyState} title="No message matches" text="Each word must be in the message, so try fewer." />`;
    }
    return html`
      <div class="messages" role="log" aria-label="Messages" tabindex="0">
        <div>
          ${!isComplete && html`<${LoadEarlierButton} label="Show earlier" limit=${limit} onLimitChange=${setLimit} />`}
          ${messages.map((message) => html`
            <${Message}
              key=${message.id}
              message=${message}
              isOutgoing=${message.from.id === outgoingSenderId}
              onDelete=${() => deleteMessages("Delete this message?", { name: message.id }, projectId)}
            />
          `)}
        </div>
      </div>
    `;
  }

  return html`
    ${thread
      ? html`<${ThreadHeader} thread=${thread} projectId=${projectId} />`
      : html`<header><h2>Messages with “${searchText}”</h2></header>`}
    <${QueryResult} query=${query} render=${renderMessages} />
  `;
}

function ThreadHeader({ thread, projectId }) {
  function deleteThread() {
    deleteMessages("Delete this conversation?", { between: getParticipantIds(thread) }, projectId);
  }

  return html`
    <header>
      <h2>${thread.ends.map((participant) => html`<${ChatName} chat=${participant} />`)}</h2>
      <button onClick=${deleteThread}>Delete conversation</button>
    </header>
  `;
}

async function deleteMessages(dialogTitle, selector, projectId) {
  const isConfirmed = await requestConfirmation({
    title: dialogTitle,
    text: DELETE_WARNING,
    confirmLabel: "Delete",
    isDestructive: true,
  });
  if (!isConfirmed) return;
  runMutation("forget", selector, {
    projectId,
    successMessage: ({ erased }) => `Deleted ${formatCount(erased.messages, "message")}.`,
  });
}
