/** @file The Team view: the canvas of chats, beside the message feed or one chat's settings. */

import { Message } from "../../components/message.js";
import { html } from "../../html.js";
import { useStore } from "../../store.js";
import { useLayoutEffect, useState } from "../../vendor/hooks.js";
import { Canvas } from "./canvas.js";
import { ChatPanel } from "./chat-panel.js";
import { computeLayout } from "./layout.js";
import { useChatPositions } from "./use-chat-positions.js";

const SIDEBAR_WIDTH = 380; // Must equal the CSS width of .feed and .panel.
const MIN_WINDOW_WIDTH_FOR_FEED = 3 * SIDEBAR_WIDTH;

/** The chats of all projects. */
export function TeamView() {
  const { team, messageAnimations } = useStore();
  const [chats, savePositions] = useChatPositions(team.chats);
  const [openChatId, setOpenChatId] = useState(null);
  const windowWidth = useWindowWidth();

  const hasSpaceForFeed = windowWidth >= MIN_WINDOW_WIDTH_FOR_FEED;
  const layout = computeLayout(chats, hasSpaceForFeed ? windowWidth - SIDEBAR_WIDTH : windowWidth);
  const openChat = chats.find(({ id }) => id === openChatId);
  const isFeedVisible = hasSpaceForFeed && chats.length > 0 && !openChat;

  return html`
    <${Canvas}
      team=${team}
      layout=${layout}
      messageAnimations=${messageAnimations}
      openChatId=${openChatId}
      onOpenChat=${setOpenChatId}
      onSavePositions=${savePositions}
    />
    ${openChat && html`
      <${ChatPanel} key=${openChatId} chat=${openChat} team=${team} onClose=${() => setOpenChatId(null)} />
    `}
    ${isFeedVisible && html`<${MessageFeed} messages=${team.latest} />`}
  `;
}

function MessageFeed({ messages }) {
  return html`
    <aside class="feed" aria-labelledby="feed-title" tabindex="0">
      <h2 id="feed-title">Latest messages</h2>
      ${messages.toReversed().map((message) => html`<${Message} key=${message.id} message=${message} isTruncated />`)}
      ${messages.length === 0 && html`<p class="muted">None yet. Try telling one chat to ask another something.</p>`}
    </aside>
  `;
}

function useWindowWidth() {
  const [width, setWidth] = useState(innerWidth);
  useLayoutEffect(() => {
    const handleResize = () => setWidth(innerWidth);
    addEventListener("resize", handleResize);
    return () => removeEventListener("resize", handleResize);
  }, []);
  return width;
}
