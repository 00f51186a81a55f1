/** @file The Agents view: diagnostics and setup for each host. */

import { requestConfirmation, runMutation } from "../actions.js";
import { GLOBAL_PROJECT_ID } from "../api.js";
import { Card } from "../components/containers.js";
import { InlineCodeText, Tag } from "../components/labels.js";
import { QueryResult } from "../components/placeholders.js";
import { useQuery } from "../hooks/use-query.js";
import { html } from "../html.js";
import { useState } from "../vendor/hooks.js";

/** A card for each host, and one with the diagnostics of NCP itself. */
export function AgentsView() {
  const [refreshCount, setRefreshCount] = useState(0);
  // The diagnostics start subprocesses, so they run only on mount, after a mutation and on request.
  const query = useQuery("hosts", { checks: refreshCount }, GLOBAL_PROJECT_ID, { isLive: false });

  function renderDiagnostics({ ncp: ncpFindings, hosts }) {
    const refreshButton = html`<button onClick=${() => setRefreshCount(refreshCount + 1)}>Check again</button>`;
    return html`
      <div class="card-grid">${hosts.map((host) => html`<${HostCard} key=${host.name} host=${host} />`)}</div>
      <${Card} title="NCP itself" aside=${refreshButton}><${FindingList} findings=${ncpFindings} /><//>
    `;
  }

  return html`<div class="page"><${QueryResult} query=${query} render=${renderDiagnostics} /></div>`;
}

function HostCard({ host }) {
  return html`
    <${Card} title=${host.label} aside=${html`<${Tag} status=${getHostStatus(host)} />`}>
      ${isInstalled(host)
        ? html`<${FindingList} findings=${host.findings} />`
        : html`<p class="muted">It was not found on your PATH. Once it is there, press Check again.</p>`}
      <${HostActions} host=${host} />
    <//>
  `;
}

function HostActions({ host }) {
  const [isBusy, setIsBusy] = useState(false);
  const needsConnecting = !host.is_connected || host.findings.some(({ check, ok }) => check === "registered" && !ok);

  async function runSetupAction(action, successMessage) {
    setIsBusy(true);
    const args = { host: host.name, action };
    const result = await runMutation("set_up", args, { projectId: GLOBAL_PROJECT_ID, successMessage });
    setIsBusy(false);
    return result;
  }

  async function connectHost() {
    const preview = await runSetupAction("preview");
    if (!preview) return;
    const isConfirmed = await requestConfirmation({
      title: `Connect ${host.label}?`,
      text: "Each file is backed up first, and disconnecting undoes it.",
      detail: preview.output,
      confirmLabel: "Connect",
    });
    if (isConfirmed) runSetupAction("connect", formatConnectedMessage);
  }

  const disconnectHost = () => runSetupAction("disconnect", `Disconnected ${host.label}. Your notes stay.`);
  const enableHost = () => runSetupAction("on", `${host.label} is on.`);
  const disableHost = () => runSetupAction("off", `${host.label} is off.`);

  const buttonProps = { host, isBusy };
  return html`
    <div class="actions">
      ${host.is_on
        ? html`<${HostButton} ...${buttonProps} label="Turn off" onClick=${disableHost} />`
        : html`<${HostButton} ...${buttonProps} label="Turn on" onClick=${enableHost} />`}
      ${host.is_connected && html`<${HostButton} ...${buttonProps} label="Disconnect" onClick=${disconnectHost} />`}
      ${needsConnecting && html`
        <${HostButton} ...${buttonProps} label="Connect" isPrimary=${isInstalled(host)} onClick=${connectHost} />
      `}
    </div>
  `;
}

function HostButton({ host, label, isPrimary, isBusy, onClick }) {
  function handleClick() {
    if (!isBusy) onClick();
  }

  return html`
    <button
      class=${isPrimary ? "primary" : null}
      aria-label="${label} ${host.label}"
      aria-disabled=${isBusy}
      onClick=${handleClick}
    >
      ${label}
    </button>
  `;
}

function FindingList({ findings }) {
  return html`
    <ul class="row-list">
      ${findings.map(({ check, ok, detail }) => html`
        <li class="finding">
          <${Tag} status=${ok ? "ok" : "fail"}>${ok ? "✓" : "✗"} ${check}<//>
          <span><${InlineCodeText} text=${detail} /></span>
        </li>
      `)}
    </ul>
  `;
}

/** The broker reports no findings for a host that it cannot find. */
function isInstalled(host) {
  return host.findings.length > 0;
}

function getHostStatus(host) {
  if (!host.is_on) return "off";
  if (host.is_connected) return "connected";
  return isInstalled(host) ? "not connected" : "not installed";
}

function formatConnectedMessage({ output }) {
  return output.split("\n").find((line) => line.startsWith("Connected")) ?? "It was connected already.";
}
