/** @file The root component: the header, the routed view, and the overlays. */

import { getBaseName } from "../format.js";
import { html } from "../html.js";
import { buildHashLink, useHashParams } from "../router.js";
import { useStore } from "../store.js";
import { toggleTheme } from "../theme.js";
import { AgentsView } from "../views/agents-view.js";
import { ConversationsView } from "../views/conversations/conversations-view.js";
import { CostView } from "../views/cost-view.js";
import { MemoryView } from "../views/memory/memory-view.js";
import { StorageView } from "../views/storage-view.js";
import { TeamView } from "../views/team/team-view.js";
import { WorkView } from "../views/work/work-view.js";
import { ConfirmDialog } from "./confirm-dialog.js";
import { Select } from "./controls.js";
import { HeldMessages } from "./held-messages.js";
import { InlineCodeText } from "./labels.js";
import { EmptyState } from "./placeholders.js";
import { Toast } from "./toast.js";

/** The views in navigation order. The first is the default. */
const VIEWS = [
  { id: "team", label: "Team", component: TeamView, isPerProject: false },
  { id: "conversations", label: "Conversations", component: ConversationsView, isPerProject: true },
  { id: "memory", label: "Memory", component: MemoryView, isPerProject: true },
  { id: "work", label: "Work", component: WorkView, isPerProject: true },
  { id: "cost", label: "Cost", component: CostView, isPerProject: true },
  { id: "storage", label: "Storage", component: StorageView, isPerProject: true },
  { id: "agents", label: "Agents", component: AgentsView, isPerProject: false },
];
const BROKER_STOPPED_TEXT = "The broker has stopped. Any agent's call starts it again, and so does `ncp dashboard`.";
const NO_PROJECT_TEXT = "Start an agent in a project's directory, or run `ncp dashboard` there.";

/** The whole page. */
export function AppShell() {
  const { team, connectionError, toast, confirmation } = useStore();
  const params = useHashParams();
  const view = VIEWS.find(({ id }) => id === params.view) ?? VIEWS[0];
  const projects = team?.projects ?? [];
  const project = projects.find(({ id }) => id === Number(params.project)) ?? projects.at(-1);

  return html`
    <${AppHeader} currentView=${view} projects=${projects} projectId=${project?.id} />
    ${connectionError && !connectionError.isUnauthorized && html`<${ConnectionBanner} error=${connectionError} />`}
    ${team && !connectionError && html`<${HeldMessages} messages=${team.held} />`}
    <main>
      <${MainContent} view=${view} team=${team} projectId=${project?.id} connectionError=${connectionError} />
    </main>
    <${Toast} toast=${toast} />
    ${confirmation && html`<${ConfirmDialog} confirmation=${confirmation} />`}
  `;
}

function AppHeader({ currentView, projects, projectId }) {
  return html`
    <header class="app-header">
      <h1><img src="icon.svg" alt="" />NCP</h1>
      <nav aria-label="Views">
        ${VIEWS.map((view) => html`<${ViewLink} view=${view} isCurrent=${view === currentView} />`)}
      </nav>
      ${currentView.isPerProject && projectId && html`<${ProjectSelect} projects=${projects} projectId=${projectId} />`}
      <button class="ghost" aria-label="Switch between light and dark" onClick=${toggleTheme}>◐</button>
    </header>
  `;
}

function ViewLink({ view, isCurrent }) {
  return html`<a href=${buildHashLink({ view: view.id })} aria-current=${isCurrent ? "page" : null}>${view.label}</a>`;
}

function ProjectSelect({ projects, projectId }) {
  const projectsByName = Map.groupBy(projects, ({ root }) => getBaseName(root));
  const options = projects.map(({ id, root }) => {
    const name = getBaseName(root);
    const isAmbiguous = projectsByName.get(name).length > 1;
    return { value: id, label: isAmbiguous ? root : name };
  });

  function navigateToProject(id) {
    location.hash = buildHashLink({ project: id });
  }

  return html`<${Select} label="Project" value=${projectId} options=${options} onChange=${navigateToProject} />`;
}

function ConnectionBanner({ error }) {
  return html`<p class="banner" role="alert"><${InlineCodeText} text=${error.message ?? BROKER_STOPPED_TEXT} /></p>`;
}

function MainContent({ view, team, projectId, connectionError }) {
  if (connectionError?.isUnauthorized) {
    return html`<${EmptyState} title="This page is locked" text=${connectionError.message ?? BROKER_STOPPED_TEXT} />`;
  }
  if (!team) return null;
  if (!view.isPerProject) return html`<${view.component} />`;
  if (!projectId) return html`<${EmptyState} title="No project yet" text=${NO_PROJECT_TEXT} />`;
  return html`<${view.component} key=${projectId} projectId=${projectId} />`;
}
