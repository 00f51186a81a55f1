/** @file The Conversations view: the list of threads beside the selected one. */

import { AskForm, BROADCAST_ADDRESS } from "../../components/ask-form.js";
import { SearchInput } from "../../components/controls.js";
import { ChatName, RelativeTime } from "../../components/labels.js";
import { EmptyState, QueryResult } from "../../components/placeholders.js";
import { useHistoryState } from "../../hooks/use-history-state.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { useStore } from "../../store.js";
import { useState } from "../../vendor/hooks.js";
import { MessageLog } from "./message-log.js";
import { INITIAL_LIMIT, LoadEarlierButton } from "./pagination.js";
import { SecondOpinions } from "./second-opinions.js";
import { getThreadKey, hasParticipant, USER_ADDRESS } from "./threads.js";

const OPINIONS_KEY = "opinions";
const NO_MESSAGES_TEXT = "When chats whisper to each other or ask each other, you can read it here.";

/** The messages of one project. */
export function ConversationsView({ projectId }) {
  const { team } = useStore();
  const [searchText, setSearchText] = useHistoryState("query", "");
  const [limit, setLimit] = useState(INITIAL_LIMIT);
  const threadsQuery = useQuery("conversations", { limit }, projectId);
  const threads = threadsQuery.data?.threads ?? [];
  const { thread, selectedKey, setSelectedKey } = useThreadSelection(threads);

  const openChats = team.chats.filter((chat) => chat.project === projectId && chat.state !== "closed");
  const openParticipant = thread?.ends.find(({ id }) => openChats.some((chat) => chat.id === id));

  function selectThread(key) {
    setSelectedKey(key);
    setSearchText("");
  }

  function handleAskSent(recipient) {
    selectThread(recipient === BROADCAST_ADDRESS ? OPINIONS_KEY : recipient);
  }

  function renderContent() {
    if (searchText) return html`<${MessageLog} key="search" projectId=${projectId} searchText=${searchText} />`;
    if (selectedKey === OPINIONS_KEY) return html`<${SecondOpinions} projectId=${projectId} />`;
    if (thread) return html`<${MessageLog} key=${selectedKey} projectId=${projectId} thread=${thread} />`;
    return html`<${QueryResult} query=${threadsQuery} render=${renderNoMessages} />`;
  }

  return html`
    <div class="split-view">
      <div class="thread-list">
        <${SearchInput} label="Search messages" value=${searchText} onSearch=${setSearchText} />
        <${ThreadList} threads=${threads} currentKey=${searchText ? null : selectedKey} onSelect=${selectThread} />
        ${threadsQuery.data?.is_all === false && html`
          <${LoadEarlierButton} label="Show earlier conversations" limit=${limit} onLimitChange=${setLimit} />
        `}
      </div>
      <div class="reading-pane">
        ${renderContent()}
        ${openChats.length > 0 && html`
          <${AskForm}
            chats=${openChats}
            projectId=${projectId}
            suggestedRecipient=${openParticipant?.address}
            onSent=${handleAskSent}
          />
        `}
      </div>
    </div>
  `;
}

/**
 * Tracks the selection among `threads`, which defaults to the first. `setSelectedKey` takes a thread key,
 * `OPINIONS_KEY`, or the address of a chat that the user has just asked, whose thread may not be listed yet.
 */
function useThreadSelection(threads) {
  const [savedKey, setSavedKey] = useHistoryState("picked");
  const thread = threads.find((candidate) => getThreadKey(candidate) === savedKey) ?? threads[0];
  const threadKey = thread && getThreadKey(thread);

  // Save the default, or the selection would change whenever a message reorders the threads.
  if (thread && !savedKey) setSavedKey(threadKey);

  const askThread = threads.find(
    (candidate) => hasParticipant(candidate, USER_ADDRESS) && hasParticipant(candidate, savedKey),
  );
  if (askThread) setSavedKey(getThreadKey(askThread));

  return { thread, selectedKey: savedKey === OPINIONS_KEY ? OPINIONS_KEY : threadKey, setSelectedKey: setSavedKey };
}

function ThreadList({ threads, currentKey, onSelect }) {
  const items = threads.map((thread) => {
    const key = getThreadKey(thread);
    return html`
      <${ThreadItem} key=${key} thread=${thread} isCurrent=${key === currentKey} onSelect=${() => onSelect(key)} />
    `;
  });
  return html`
    <ul aria-label="Conversations">
      <li>
        <button class="list-button" aria-current=${currentKey === OPINIONS_KEY} onClick=${() => onSelect(OPINIONS_KEY)}>
          <strong>Second opinions</strong>
        </button>
      </li>
      ${items}
    </ul>
  `;
}

function ThreadItem({ thread, isCurrent, onSelect }) {
  return html`
    <li>
      <button class="list-button" aria-current=${isCurrent} onClick=${onSelect}>
        <span class="row">${thread.ends.map((participant) => html`<${ChatName} chat=${participant} />`)}</span>
        <span class="row space-between">
          <span class="muted truncate">${thread.text}</span>
          <${RelativeTime} timestamp=${thread.sent_at} />
        </span>
      </button>
    </li>
  `;
}

function renderNoMessages() {
  return html`<${EmptyState} title="No messages yet" text=${NO_MESSAGES_TEXT} />`;
}
