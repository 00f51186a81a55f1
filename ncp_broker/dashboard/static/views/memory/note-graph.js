/** @file The graph of edges between notes. */

import { EmptyState, QueryResult } from "../../components/placeholders.js";
import { formatIdentifier } from "../../format.js";
import { useQuery } from "../../hooks/use-query.js";
import { html, joinClassNames, toPixelStyle } from "../../html.js";
import { useEffect, useMemo, useState } from "../../vendor/hooks.js";

const MAX_EDGE_COUNT = 120;
const NODE_SIZE = { width: 220, height: 62 };
const DAGRE_GRAPH_OPTIONS = { rankdir: "LR", nodesep: 18, ranksep: 50, marginx: 20, marginy: 20 };
const DAGRE_EDGE_OPTIONS = { width: 76, height: 14, labelpos: "c" };
const NO_EDGES_TEXT = "An edge is made when a note corrects another, or names its cause.";

/** The newest edges of one project, and the notes that they connect. */
export function NoteGraph({ projectId, pipelineId, selectedNoteId, onSelectNote }) {
  const dagre = useDagre();
  const query = useQuery("graph", { pipeline_id: pipelineId, limit: MAX_EDGE_COUNT }, projectId);

  function renderGraph(graph) {
    if (graph.edges.length === 0) return html`<${EmptyState} title="No edges yet" text=${NO_EDGES_TEXT} />`;
    return html`
      <${GraphDiagram} dagre=${dagre} graph=${graph} selectedNoteId=${selectedNoteId} onSelectNote=${onSelectNote} />
      ${!graph.is_all && html`
        <p class="muted">These are the newest ${MAX_EDGE_COUNT} edges. <code>ncp graph</code> gives more.</p>
      `}
    `;
  }

  return html`<${QueryResult} query=${dagre ? query : {}} render=${renderGraph} />`;
}

/** Returns the dagre module once it has loaded. It is imported lazily because it is the page's largest file. */
function useDagre() {
  const [dagre, setDagre] = useState(null);
  useEffect(() => {
    import("../../vendor/dagre.js").then(setDagre);
  }, []);
  return dagre;
}

function GraphDiagram({ dagre, graph, selectedNoteId, onSelectNote }) {
  const { width, height, nodes, edges } = useMemo(() => computeGraphLayout(dagre, graph), [JSON.stringify(graph)]);
  return html`
    <div class="graph card">
      <div style=${toPixelStyle({ width, height })}>
        <svg width=${width} height=${height} aria-hidden="true">
          <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">
            <path d="M0 0L8 4L0 8z" />
          </marker>
          ${edges.map((edge) => html`<${GraphEdge} edge=${edge} />`)}
        </svg>
        ${nodes.map((node) => html`
          <${GraphNode} node=${node} isSelected=${node.chunk_id === selectedNoteId} onSelect=${onSelectNote} />
        `)}
      </div>
    </div>
  `;
}

function GraphEdge({ edge }) {
  const points = edge.points.map(({ x, y }) => `${x},${y}`).join(" ");
  return html`
    <polyline points=${points} marker-end="url(#arrow)" />
    <text x=${edge.x} y=${edge.y}>${formatIdentifier(edge.type)}</text>
  `;
}

function GraphNode({ node, isSelected, onSelect }) {
  return html`
    <button
      class=${joinClassNames("node", !node.is_current && "outdated", node.disputed && "disputed")}
      aria-current=${isSelected}
      style=${toPixelStyle({ left: node.x, top: node.y, ...NODE_SIZE })}
      onClick=${() => onSelect(node.chunk_id, node.pipeline || undefined)}
    >
      <span class="agent-text line-clamp">${node.text}</span>
    </button>
  `;
}

function computeGraphLayout(dagre, { nodes, edges }) {
  const graph = new dagre.Graph({ multigraph: true });
  graph.setGraph({ ...DAGRE_GRAPH_OPTIONS }); // Copied because dagre writes the graph's size into it.

  // Agents choose the note ids, so these are unsafe as keys of dagre's plain objects.
  const keysByNodeId = new Map(nodes.map((node, index) => [node.id, String(index)]));
  for (const node of nodes) {
    graph.setNode(keysByNodeId.get(node.id), { ...node, ...NODE_SIZE });
  }
  for (const { src, dst, type } of edges) {
    graph.setEdge(keysByNodeId.get(src), keysByNodeId.get(dst), { type, ...DAGRE_EDGE_OPTIONS }, type);
  }

  dagre.layout(graph);
  const { width, height } = graph.graph();
  return {
    width,
    height,
    nodes: graph.nodes().map((key) => graph.node(key)),
    edges: graph.edges().map((key) => graph.edge(key)),
  };
}
