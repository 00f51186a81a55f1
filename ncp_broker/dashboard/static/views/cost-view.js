/** @file The Cost view: spending, token usage and author reputation. */

import { BarChart, ChartLegend } from "../components/bar-chart.js";
import { Card } from "../components/containers.js";
import { QueryResult } from "../components/placeholders.js";
import { formatCount } from "../format.js";
import { useQuery } from "../hooks/use-query.js";
import { html } from "../html.js";

const MAX_CHART_ROWS = 12;
const COMPACT_NUMBER_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const NO_REPUTATION_TEXT = "No evidence yet. It comes from outcomes and dissents.";

/** The totals and charts of one project. */
export function CostView({ projectId }) {
  const query = useQuery("cost", {}, projectId);
  return html`
    <div class="page" tabindex="0" role="group" aria-label="Cost and reputation">
      <${QueryResult} query=${query} render=${(cost) => html`<${CostReport} cost=${cost} projectId=${projectId} />`} />
    </div>
  `;
}

function CostReport({ cost, projectId }) {
  const { total, ncp: overhead } = cost;
  const hasPipelines = cost.by_pipeline.some((usage) => usage.pipeline);
  return html`
    <dl class="stats">
      <${Stat} label="Spent" value=${formatCost(total)} />
      <${Stat} label="Tokens" value=${formatTokenCount(countAllTokens(total))} />
      <${Stat} label="Tokens that NCP added" value=${formatTokenCount(overhead.result_tokens + overhead.hook_tokens)} />
      <${Stat} label="Turns that NCP started or continued" value=${overhead.wakes + overhead.continued_turns} />
    </dl>
    <div class="card-grid">
      <${SpendingChart} groupBy="agent" usages=${cost.by_agent} />
      <${SpendingChart} groupBy="model" usages=${cost.by_model} />
      ${hasPipelines && html`<${SpendingChart} groupBy="pipeline" usages=${cost.by_pipeline} />`}
      <${TokenChart} usages=${cost.by_agent} />
      <${ReputationChart} projectId=${projectId} />
    </div>
  `;
}

function Stat({ label, value }) {
  return html`
    <div class="card">
      <dt class="muted">${label}</dt>
      <dd>${value}</dd>
    </div>
  `;
}

function SpendingChart({ groupBy, usages }) {
  const rows = usages.map((usage) => ({
    label: usage[groupBy] ?? "none",
    values: [usage.measured_usd, usage.estimated_usd],
    valueText: formatCost(usage),
  }));
  return html`<${ChartCard} title="Dollars by ${groupBy}" seriesNames=${["reported", "estimated"]} rows=${rows} />`;
}

function TokenChart({ usages }) {
  const rows = usages.map((usage) => ({
    label: usage.agent,
    values: [usage.input_tokens, countCachedTokens(usage), usage.output_tokens],
    valueText: formatTokenCount(countAllTokens(usage)),
  }));
  return html`<${ChartCard} title="Tokens by agent" seriesNames=${["input", "cached", "output"]} rows=${rows} />`;
}

function ReputationChart({ projectId }) {
  const query = useQuery("reputation", {}, projectId);

  function renderChart({ authors }) {
    const rows = authors.map(({ author, score, observations }) => ({
      label: author,
      values: [score],
      valueText: `${score.toFixed(2)} from ${formatCount(observations, "result")}`,
    }));
    return html`<${ChartCard} title="Reputation" rows=${rows} maxValue=${1} emptyText=${NO_REPUTATION_TEXT} />`;
  }

  return html`<${QueryResult} query=${query} render=${renderChart} />`;
}

function ChartCard({ title, seriesNames, rows, maxValue, emptyText = "Nothing has been spent yet." }) {
  if (rows.length === 0) return html`<${Card} title=${title}><p class="muted">${emptyText}</p><//>`;
  const omittedRowCount = rows.length - MAX_CHART_ROWS;
  return html`
    <${Card} title=${title} aside=${seriesNames && html`<${ChartLegend} seriesNames=${seriesNames} />`}>
      <${BarChart} rows=${rows.slice(0, MAX_CHART_ROWS)} maxValue=${maxValue} />
      ${omittedRowCount > 0 && html`<p class="muted">And ${omittedRowCount} more.</p>`}
    <//>
  `;
}

function countCachedTokens(usage) {
  return usage.cache_read_tokens + usage.cache_write_tokens;
}

function countAllTokens(usage) {
  return usage.input_tokens + countCachedTokens(usage) + usage.output_tokens;
}

function formatTokenCount(tokenCount) {
  return COMPACT_NUMBER_FORMAT.format(tokenCount);
}

function formatCost(usage) {
  const dollars = usage.measured_usd + usage.estimated_usd;
  const isBelowOneCent = dollars !== 0 && dollars < 0.01;
  const amount = `$${dollars.toFixed(isBelowOneCent ? 4 : 2)}`;
  return usage.unpriced_tokens ? `${amount} + unpriced` : amount;
}
