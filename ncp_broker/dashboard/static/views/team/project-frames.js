/** @file The frames that group each project's chats on the canvas. */

import { runMutation } from "../../actions.js";
import { formatCount, getBaseName } from "../../format.js";
import { html, toPixelStyle } from "../../html.js";
import { clearAutomaticPositions } from "./box-placement.js";

/** Each of `frames`, titled with its entry in `projects`. */
export function ProjectFrames({ frames, projects }) {
  return frames.map((frame) => {
    const project = projects.find(({ id }) => id === frame.projectId);
    return html`<${ProjectFrame} key=${frame.projectId} frame=${frame} project=${project} />`;
  });
}

function ProjectFrame({ frame, project }) {
  const name = getBaseName(project.root);
  const hoverHint = frame.isDense ? " · point at one to see its lines" : "";
  const hasSavedPositions = frame.chats.some((chat) => chat.x !== null);

  function resetLayout() {
    clearAutomaticPositions(project.id);
    runMutation("move", { tidy: project.id });
  }

  return html`
    <div class="project-frame" style=${toPixelStyle(frame.bounds)}>
      <h2 title=${project.root}>${name}</h2>
      <span class="muted">${formatCount(frame.chats.length, "chat")}${hoverHint}</span>
      ${project.sharing && html`<${SyncStatus} error=${project.sharing.problem} />`}
      ${hasSavedPositions && html`
        <button class="ghost reset-layout" aria-label="Tidy ${name}" onClick=${resetLayout}>Tidy</button>
      `}
    </div>
  `;
}

function SyncStatus({ error }) {
  const text = error ? "· shared, but offline: see ncp sync status" : "· shared";
  return html`<span class="muted" title=${error}>${text}</span>`;
}
