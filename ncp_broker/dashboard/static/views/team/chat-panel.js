/** @file The side panel with one chat's settings, links and claims. */

import { releaseClaims, requestConfirmation, runMutation, unlinkChats } from "../../actions.js";
import { AskForm } from "../../components/ask-form.js";
import { Panel } from "../../components/containers.js";
import { SegmentedControl } from "../../components/controls.js";
import { ChatName, Tag } from "../../components/labels.js";
import { html } from "../../html.js";

const ROLE_OPTIONS = [
  { value: "none", label: "None" },
  { value: "admin", label: "Admin" },
  { value: "worker", label: "Worker" },
];
const SENDING_OPTIONS = [
  { value: "automatic", label: "Automatic" },
  { value: "ask-first", label: "Ask first" },
];
const WAKE_OPTIONS = [
  { value: false, label: "Off" },
  { value: true, label: "On" },
];

/** The details of `chat`. */
export function ChatPanel({ chat, team, onClose }) {
  return html`
    <${Panel} title=${html`<${ChatName} chat=${chat} />`} onClose=${onClose}>
      ${chat.title && html`<p class="agent-text">${chat.title}</p>`}
      <p class="muted">${formatChatMetadata(chat)}</p>
      <h3>Role</h3>
      <${SegmentedControl}
        label="Role"
        value=${chat.role || "none"}
        options=${ROLE_OPTIONS}
        onChange=${(role) => updateChat(chat, { role })}
      />
      <${LocalSettings} chat=${chat} wakeExplanation=${team.wake_means} />
      <${LinksSection} chat=${chat} peers=${listLinkedChats(chat, team)} />
      <${ClaimsSection} chat=${chat} />
      ${chat.state !== "closed" && html`
        <h3>Ask it</h3>
        <${AskForm} chats=${[chat]} projectId=${chat.project} />
      `}
    <//>
  `;
}

/** The settings that can be changed only on the chat's own machine. */
function LocalSettings({ chat, wakeExplanation }) {
  if (chat.machine) {
    return html`
      <p class="muted">Its user sets the rest there. Draw a line to let it wake a chat of yours, or give it tasks.</p>
    `;
  }
  return html`
    <h3>Sending</h3>
    <${SegmentedControl}
      label="Sending"
      value=${chat.sending}
      options=${SENDING_OPTIONS}
      onChange=${(sending) => updateChat(chat, { sending })}
    />
    <h3>Wake</h3>
    <${WakeControl} chat=${chat} explanation=${wakeExplanation} />
  `;
}

function WakeControl({ chat, explanation }) {
  async function handleChange(isEnabled) {
    if (isEnabled === chat.wake) return;
    if (isEnabled) {
      const isConfirmed = await requestConfirmation({
        title: `Let NCP wake ${chat.address}?`,
        text: explanation,
        confirmLabel: "Allow wakes",
      });
      if (!isConfirmed) return;
    }
    updateChat(chat, { wake: isEnabled });
  }

  if (!chat.can_wake) return html`<p class="muted">It cannot be woken, and learns of mail at its next step.</p>`;
  return html`<${SegmentedControl} label="Wake" value=${chat.wake} options=${WAKE_OPTIONS} onChange=${handleChange} />`;
}

function LinksSection({ chat, peers }) {
  return html`
    <h3>Lines</h3>
    <ul class="row-list">${peers.map((peer) => html`<${LinkRow} key=${peer.id} chat=${chat} peer=${peer} />`)}</ul>
    ${peers.length === 0 && html`<p class="muted">None. Drag it onto another chat to draw one.</p>`}
  `;
}

function LinkRow({ chat, peer }) {
  const isPaused = chat.state === "closed" || peer.state === "closed";
  return html`
    <li>
      <${ChatName} chat=${peer} />
      ${isPaused && html`<${Tag} status="paused" />`}
      <button aria-label="Hang up on ${peer.address}" onClick=${() => unlinkChats(chat, peer)}>Hang up</button>
    </li>
  `;
}

function ClaimsSection({ chat }) {
  const releaseAllClaims = () => releaseClaims({ free: [chat.address] }, chat.project);
  return html`
    <h3>Claims</h3>
    <ul class="row-list">${chat.claims.map((path) => html`<li key=${path}><code>${path}</code></li>`)}</ul>
    ${chat.claims.length > 0
      ? html`<button onClick=${releaseAllClaims}>Free its claims</button>`
      : html`<p class="muted">None.</p>`}
  `;
}

function updateChat(chat, settings) {
  return runMutation("chat", { address: chat.address, ...settings });
}

function listLinkedChats(chat, team) {
  const peerIds = new Set();
  for (const [firstId, secondId] of team.lines) {
    if (firstId === chat.id) peerIds.add(secondId);
    if (secondId === chat.id) peerIds.add(firstId);
  }
  return team.chats.filter(({ id }) => peerIds.has(id));
}

function formatChatMetadata(chat) {
  const tokenCounts = Object.entries(chat.tokens).map(([kind, count]) => `${count.toLocaleString("en")} ${kind}`);
  const fields = [
    chat.label,
    chat.machine && `on ${chat.machine}`,
    chat.model,
    chat.state,
    chat.blocked_by,
    chat.pipeline && `pipeline ${chat.pipeline}`,
    ...tokenCounts,
  ];
  return fields.filter(Boolean).join(" · ");
}
