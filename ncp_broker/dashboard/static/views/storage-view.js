/** @file The Storage view: disk usage, backups, and clearing a project's records. */

import { requestConfirmation, runMutation } from "../actions.js";
import { BarChart } from "../components/bar-chart.js";
import { Card } from "../components/containers.js";
import { InlineCodeText, RelativeTime } from "../components/labels.js";
import { QueryResult } from "../components/placeholders.js";
import { formatBytes, formatCount } from "../format.js";
import { useQuery } from "../hooks/use-query.js";
import { html } from "../html.js";

const ERASE_PROJECT_HINT = "To erase the project from the backups too, run `ncp forget --project`.";
const NO_BACKUPS_TEXT = "None yet. `ncp backup` makes one.";

/** The storage that one project uses, and that all projects use together. */
export function StorageView({ projectId }) {
  const query = useQuery("storage", {}, projectId);

  function renderStorage(storage) {
    return html`
      <${ProjectUsageCard} usageByRecordType=${storage.project} projectId=${projectId} />
      <${DiskUsageCard} homeDirectory=${storage.home} bytesByLabel=${storage.files} />
      <${BackupsCard} backups=${storage.backups} />
    `;
  }

  return html`<div class="page"><${QueryResult} query=${query} render=${renderStorage} /></div>`;
}

function ProjectUsageCard({ usageByRecordType, projectId }) {
  return html`
    <${Card} title="This project">
      <ul class="row-list">
        ${Object.entries(usageByRecordType).map(([recordType, { count, bytes }]) => html`
          <li>
            <span>${formatRecordCount(count, recordType)}</span>
            <span class="muted">${formatBytes(bytes)} of text</span>
            <button disabled=${!count} onClick=${() => clearRecords(recordType, projectId)}>Clear ${recordType}</button>
          </li>
        `)}
      </ul>
      <p class="muted"><${InlineCodeText} text=${ERASE_PROJECT_HINT} /></p>
    <//>
  `;
}

function DiskUsageCard({ homeDirectory, bytesByLabel }) {
  const rows = Object.entries(bytesByLabel).map(([label, bytes]) => ({
    label,
    values: [bytes],
    valueText: formatBytes(bytes),
  }));
  return html`
    <${Card} title="On disk, for all projects" aside=${html`<code class="muted truncate">${homeDirectory}</code>`}>
      <${BarChart} rows=${rows} />
    <//>
  `;
}

function BackupsCard({ backups }) {
  return html`
    <${Card} title="Backups">
      <ul class="row-list">
        ${backups.map((backup) => html`
          <li>
            <code class="truncate">${backup.file}</code>
            <span class="muted">${backup.description}</span>
            <${RelativeTime} timestamp=${backup.made_at} />
            <span class="muted">${formatBytes(backup.bytes)}</span>
          </li>
        `)}
      </ul>
      ${backups.length === 0 && html`<p class="muted"><${InlineCodeText} text=${NO_BACKUPS_TEXT} /></p>`}
    <//>
  `;
}

async function clearRecords(recordType, projectId) {
  let text = "The whole store is backed up first, and `ncp restore` brings that back.";
  if (recordType === "messages") text += " Open asks and held messages stay.";
  const isConfirmed = await requestConfirmation({
    title: `Clear this project's ${recordType}?`,
    text,
    confirmLabel: "Back up and clear",
    isDestructive: true,
  });
  if (!isConfirmed) return;

  const successMessage = ({ erased, backup }) =>
    `Cleared ${formatRecordCount(erased, recordType)}. The backup is ${backup}`;
  runMutation("clear", { what: recordType }, { projectId, successMessage });
}

/** Formats `count` with a `recordType`, which is a plural such as "notes". */
function formatRecordCount(count, recordType) {
  const singular = recordType.slice(0, -1);
  return formatCount(count, singular);
}
