/** @file Horizontal stacked bar chart. */

import { html } from "../html.js";

/**
 * One bar for each row.
 *
 * @param {object} props
 * @param {{label: string, values: number[], valueText: string}[]} props.rows `values` has one number for each series.
 * @param {number} [props.maxValue] The value of a full bar. Defaults to the largest row total.
 */
export function BarChart({ rows, maxValue = Math.max(...rows.map(getRowTotal)) }) {
  return html`<dl class="bar-chart">${rows.map((row) => html`<${BarRow} row=${row} maxValue=${maxValue} />`)}</dl>`;
}

/** The color of each series in `seriesNames`. */
export function ChartLegend({ seriesNames }) {
  return html`
    <span class="row muted">
      ${seriesNames.map((name, index) => html`<span class="legend-item"><i class="series-${index}" />${name}</span>`)}
    </span>
  `;
}

function BarRow({ row, maxValue }) {
  const segments = row.values.map((value, index) => {
    const percentage = (100 * value) / (maxValue || 1);
    return html`<i class="series-${index}" style=${{ width: `${percentage}%` }} />`;
  });
  return html`
    <div>
      <dt>${row.label}</dt>
      <dd>
        <span class="bar">${segments}</span>
        <span>${row.valueText}</span>
      </dd>
    </div>
  `;
}

function getRowTotal(row) {
  return row.values.reduce((total, value) => total + value);
}
