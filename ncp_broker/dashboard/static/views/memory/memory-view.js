/** @file The Memory view: notes as a list, as a graph, or as the context that an agent receives. */

import { SegmentedControl, Select, toOption } from "../../components/controls.js";
import { useHistoryState } from "../../hooks/use-history-state.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { useState } from "../../vendor/hooks.js";
import { ContextPreview } from "./context-preview.js";
import { NoteGraph } from "./note-graph.js";
import { NoteList } from "./note-list.js";
import { NotePanel } from "./note-panel.js";

const COMPONENTS_BY_MODE = { Notes: NoteList, Graph: NoteGraph, "Agent's view": ContextPreview };
const MODE_OPTIONS = Object.keys(COMPONENTS_BY_MODE).map(toOption);

/** The notes of one project. */
export function MemoryView({ projectId }) {
  const [mode, setMode] = useHistoryState("mode", "Notes");
  const [pipelineId, setPipelineId] = useHistoryState("pipeline", "");
  const [selectedNote, setSelectedNote] = useState(null);
  const { authors = [], pipelines = [] } = useQuery("note_choices", {}, projectId).data ?? {};
  const pipelineOptions = [{ value: "", label: "none" }, ...pipelines.map(toOption)];
  const ModeComponent = COMPONENTS_BY_MODE[mode];

  function selectNote(noteId, notePipelineId = pipelineId) {
    setSelectedNote({ id: noteId, pipelineId: notePipelineId });
  }

  return html`
    <div class="page">
      <div class="row wrap">
        <${SegmentedControl} label="Show" value=${mode} options=${MODE_OPTIONS} onChange=${setMode} />
        ${pipelines.length > 0 && html`
          <${Select} label="Pipeline" value=${pipelineId} options=${pipelineOptions} onChange=${setPipelineId} />
        `}
      </div>
      <${ModeComponent}
        projectId=${projectId}
        pipelineId=${pipelineId}
        authors=${authors}
        selectedNoteId=${selectedNote?.id}
        onSelectNote=${selectNote}
      />
    </div>
    ${selectedNote && html`
      <${NotePanel}
        key=${selectedNote.id}
        projectId=${projectId}
        noteId=${selectedNote.id}
        pipelineId=${selectedNote.pipelineId}
        onSelectNote=${(noteId) => selectNote(noteId, selectedNote.pipelineId)}
        onClose=${() => setSelectedNote(null)}
      />
    `}
  `;
}
