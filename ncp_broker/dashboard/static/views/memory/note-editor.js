/** @file A note's content, with the actions that confirm, correct and erase it. */

import { requestConfirmation, runMutation } from "../../actions.js";
import { html } from "../../html.js";
import { useStore } from "../../store.js";
import { useState } from "../../vendor/hooks.js";
import { NoteMetadata } from "./note-item.js";

const MAX_FILES_PER_WRITE = 100; // repeats of a note can add more

/** Shows `note`, or the form that corrects it. `onCorrected` receives the id of the new note. */
export function NoteEditor({ note, noteId, pipelineId, projectId, onCorrected, onErased }) {
  const [isCorrecting, setIsCorrecting] = useState(false);
  const { team } = useStore();
  const project = team.projects.find(({ id }) => id === projectId);

  function confirmNote() {
    const successMessage = "Confirmed. Agents now see it as verified by you.";
    runMutation("confirm", { id: noteId, pipeline_id: pipelineId }, { projectId, successMessage });
  }

  async function correctNote(content) {
    const correction = {
      content,
      src: "user_verified",
      supersedes: noteId,
      layer: note.layer,
      scope: note.scope,
      files: note.files.slice(0, MAX_FILES_PER_WRITE),
      pipeline_id: pipelineId,
    };
    const successMessage = "Corrected. The old note stays in its history.";
    const result = await runMutation("ncp_write_memory", correction, { projectId, successMessage });
    if (result) onCorrected(result.chunk_id);
  }

  async function eraseNote() {
    const isConfirmed = await requestConfirmation({
      title: "Forget this note?",
      text: formatErasureWarning(note, project),
      confirmLabel: "Forget",
      isDestructive: true,
    });
    if (!isConfirmed) return;
    const args = { name: noteId, pipeline_id: pipelineId };
    const result = await runMutation("forget", args, { projectId, successMessage: "Forgotten." });
    if (result) onErased();
  }

  if (isCorrecting) {
    return html`
      <${CorrectionForm} content=${note.content} onSave=${correctNote} onCancel=${() => setIsCorrecting(false)} />
    `;
  }
  return html`
    <p class="agent-text">${note.content}</p>
    <${NoteMetadata} note=${note} />
    ${note.disputes && html`<p class="muted">Confirm it to replace your note ${note.disputes.join(", ")}.</p>`}
    ${note.disputed_by && html`<p class="muted">Confirm or correct it to reject ${note.disputed_by.join(", ")}.</p>`}
    <div class="row wrap">
      ${note.state !== "superseded" && html`
        <button onClick=${confirmNote}>Confirm</button>
        <button onClick=${() => setIsCorrecting(true)}>Correct</button>
      `}
      <button onClick=${eraseNote}>Forget</button>
    </div>
  `;
}

function CorrectionForm({ content, onSave, onCancel }) {
  function handleSubmit(event) {
    event.preventDefault();
    onSave(event.target.elements.content.value);
  }

  return html`
    <form class="stack" onSubmit=${handleSubmit}>
      <textarea name="content" rows="6" required aria-label="The corrected note" ref=${focusAfterRender}>
        ${content}
      </textarea>
      <div class="actions">
        <button type="button" onClick=${onCancel}>Cancel</button>
        <button class="primary">Save correction</button>
      </div>
    </form>
  `;
}

function focusAfterRender(element) {
  setTimeout(() => element?.focus());
}

function formatErasureWarning(note, project) {
  const isSynced = project?.sharing && note.scope !== "global";
  const restoresPredecessor = note.state !== "superseded" && note.edges.some((edge) => edge.type === "supersedes");

  let warning = "It is erased for good, from the store and from NCP's backups";
  warning += isSynced ? ", and on every machine that shares this project." : ".";
  if (restoresPredecessor) warning += " The note that it corrected is then served again.";
  return warning;
}
