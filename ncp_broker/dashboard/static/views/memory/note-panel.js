/** @file The side panel with one note, its files, its edges and its revisions. */

import { Panel } from "../../components/containers.js";
import { QueryResult } from "../../components/placeholders.js";
import { formatIdentifier } from "../../format.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { NoteEditor } from "./note-editor.js";
import { NoteItem } from "./note-item.js";

/** The details of the note `noteId`. */
export function NotePanel({ projectId, noteId, pipelineId, onSelectNote, onClose }) {
  const query = useQuery("note", { id: noteId, pipeline_id: pipelineId }, projectId);

  function renderNote(note) {
    return html`
      <${NoteEditor}
        note=${note}
        noteId=${noteId}
        pipelineId=${pipelineId}
        projectId=${projectId}
        onCorrected=${onSelectNote}
        onErased=${onClose}
      />
      ${note.files.length > 0 && html`<${FilesSection} paths=${note.files} />`}
      ${note.edges.length > 0 && html`<${EdgesSection} edges=${note.edges} onSelectNote=${onSelectNote} />`}
      ${note.history.length > 1 && html`
        <${HistorySection} revisions=${note.history} currentNoteId=${noteId} onSelectNote=${onSelectNote} />
      `}
    `;
  }

  return html`
    <${Panel} title=${html`<code>${noteId}</code>`} onClose=${onClose}>
      <${QueryResult} query=${query} render=${renderNote} />
    <//>
  `;
}

function FilesSection({ paths }) {
  return html`
    <h3>Files</h3>
    <ul class="row-list">${paths.map((path) => html`<li><code>${path}</code></li>`)}</ul>
  `;
}

function EdgesSection({ edges, onSelectNote }) {
  return html`
    <h3>Edges</h3>
    <ul class="row-list">
      ${edges.map((edge) => html`
        <li>
          ${formatIdentifier(edge.type)}
          <button onClick=${() => onSelectNote(edge.note)}>${edge.note}</button>
        </li>
      `)}
    </ul>
  `;
}

function HistorySection({ revisions, currentNoteId, onSelectNote }) {
  return html`
    <h3>History</h3>
    <ol class="notes card">
      ${revisions.map((revision) => html`
        <${NoteItem} note=${revision} isCurrent=${revision.chunk_id === currentNoteId} onSelect=${onSelectNote} />
      `)}
    </ol>
  `;
}
