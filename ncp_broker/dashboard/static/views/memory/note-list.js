/** @file The searchable, filterable list of notes. */

import { LoadMoreButton, SearchInput, Select, toOption } from "../../components/controls.js";
import { EmptyState, QueryResult } from "../../components/placeholders.js";
import { formatIdentifier } from "../../format.js";
import { useHistoryState } from "../../hooks/use-history-state.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { useState } from "../../vendor/hooks.js";
import { NoteItem } from "./note-item.js";

const INITIAL_LIMIT = 50;
const MAX_LIMIT = 500;
const NO_NOTES_TEXT = "Agents write them as they work. You can add one with `ncp remember`.";

/** The keys are argument names of the `notes` operation. */
const EMPTY_FILTERS = { query: "", layer: "", author: "", state: "", least_trust: "" };
const LAYERS = ["episodic", "procedural", "semantic", "social", "reasoning_trace"];
const LAYER_OPTIONS = LAYERS.map((layer) => ({ value: layer, label: formatIdentifier(layer) }));
const STATE_OPTIONS = ["current", "stale", "disputed", "superseded"].map(toOption);
const TRUST_OPTIONS = ["0.5", "0.7", "0.9"].map((trust) => ({ value: trust, label: `${trust} or more` }));

/** The filter controls and the notes that match them. */
export function NoteList({ projectId, pipelineId, authors, selectedNoteId, onSelectNote }) {
  const [filters, setFilters] = useHistoryState("only", EMPTY_FILTERS);
  const [limit, setLimit] = useState(INITIAL_LIMIT);
  const query = useQuery("notes", { ...filters, pipeline_id: pipelineId, limit }, projectId);

  function setFilter(name, value) {
    setFilters((currentFilters) => ({ ...currentFilters, [name]: value }));
  }

  function renderNotes({ notes, is_all: isComplete }) {
    if (notes.length === 0) return html`<${NoNotes} isFiltered=${Object.values(filters).some(Boolean)} />`;
    return html`
      <ul class="notes card" aria-label="Notes">
        ${notes.map((note) => html`
          <${NoteItem}
            key=${note.chunk_id + note.scope}
            note=${note}
            isCurrent=${note.chunk_id === selectedNoteId}
            onSelect=${onSelectNote}
          />
        `)}
      </ul>
      ${!isComplete && html`
        <${LoadMoreButton}
          label="Show more"
          limit=${limit}
          maxLimit=${MAX_LIMIT}
          maxLimitText="Search or filter to find more."
          onLimitChange=${setLimit}
        />
      `}
    `;
  }

  return html`
    <${NoteFilters} filters=${filters} authors=${authors} onChange=${setFilter} />
    <${QueryResult} query=${query} render=${renderNotes} />
  `;
}

function NoteFilters({ filters, authors, onChange }) {
  function renderSelect(label, name, options) {
    return html`
      <${Select}
        label=${label}
        value=${filters[name]}
        options=${[{ value: "", label: "any" }, ...options]}
        onChange=${(value) => onChange(name, value)}
      />
    `;
  }

  return html`
    <div class="row wrap">
      <${SearchInput} label="Search notes" value=${filters.query} onSearch=${(text) => onChange("query", text)} />
      ${renderSelect("Layer", "layer", LAYER_OPTIONS)}
      ${renderSelect("Author", "author", authors.map(toOption))}
      ${renderSelect("State", "state", STATE_OPTIONS)}
      ${renderSelect("Trust", "least_trust", TRUST_OPTIONS)}
    </div>
  `;
}

function NoNotes({ isFiltered }) {
  if (isFiltered) return html`<${EmptyState} title="No note matches" text="Try other words, or fewer filters." />`;
  return html`<${EmptyState} title="No notes yet" text=${NO_NOTES_TEXT} />`;
}
