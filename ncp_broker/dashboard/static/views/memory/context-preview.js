/** @file Preview of the context that an agent receives for a task. */

import { SearchInput } from "../../components/controls.js";
import { Tag } from "../../components/labels.js";
import { EmptyState, QueryResult } from "../../components/placeholders.js";
import { useHistoryState } from "../../hooks/use-history-state.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { NoteItem } from "./note-item.js";

const NO_TASK_TEXT =
  "You get the very text that `ncp_get_context` gives a new chat, and why each note is in it or not.";

/** A field for the task, the resulting context, and the reason why each note was included or excluded. */
export function ContextPreview(props) {
  const [task, setTask] = useHistoryState("task", "");
  return html`
    <div class="row">
      <${SearchInput} label="What would an agent see for this task?" value=${task} onSearch=${setTask} />
    </div>
    ${task
      ? html`<${ContextExplanation} ...${props} task=${task} />`
      : html`<${EmptyState} title="Type a task" text=${NO_TASK_TEXT} />`}
  `;
}

function ContextExplanation({ projectId, pipelineId, task, selectedNoteId, onSelectNote }) {
  const query = useQuery("explain", { task, pipeline_id: pipelineId }, projectId);

  function renderNote(note) {
    const isCurrent = note.chunk_id === selectedNoteId;
    const tag = note.chosen ? html`<${Tag} status="ok">shown<//>` : html`<${Tag}>left out<//>`;
    return html`
      <${NoteItem} key=${note.chunk_id} note=${note} isCurrent=${isCurrent} onSelect=${onSelectNote}>
        <span class="muted">${tag} ${note.reason}</span>
      <//>
    `;
  }

  function renderExplanation({ context, notes }) {
    return html`
      <div class="card-grid">
        <pre class="card" aria-label="The context" role="group">${context}</pre>
        ${notes.length > 0 && html`<ul class="notes card" aria-label="Why">${notes.map(renderNote)}</ul>`}
      </div>
    `;
  }

  return html`<${QueryResult} query=${query} render=${renderExplanation} />`;
}
