import type { Rates, Series, SoakReport, WorkUnit } from '../types.js';
import { amountText, capital, RATES, ratesText, unitOf } from '../text.js';
import { ratesBetween } from '../speed.js';
import { progressOf } from '../../judge/trend.js';
import { chart, type Line } from './chart.js';
import { type Content, type Markup, markup } from './markup.js';

const METRICS = new Map([
  ['heap', 'Heap'],
  ['external', 'External memory (Buffers)'],
  ['handles', 'Timers, ports and sockets'],
  ['resident', 'Resident memory'],
  ['native', 'Native memory'],
  ['descriptors', 'Open files and sockets'],
  ['threads', 'Threads'],
]);

const BADGES = { clean: 'no leak seen', leak: 'grows', inconclusive: 'too few samples' };

/** The line was fitted against the work done, so against time it bends where the throughput changed. */
function fitOf({ trend }: Series, { timeline }: SoakReport): Line[] {
  if (!trend) return [];
  const { from, to } = trend;
  const progress = progressOf(timeline);
  const [start, end] = [progress[from.index]!, progress[to.index]!];
  const values = progress.map((done, i) =>
    i < from.index || i > to.index
      ? null
      : from.value + ((to.value - from.value) * (done - start)) / (end - start || 1),
  );
  return [{ style: 'fit', values }];
}

function slopeText({ trend, unit }: Series, work: WorkUnit, wide: boolean): Content {
  const name = trend && RATES.find((rate) => trend.slope[rate] !== null);
  if (!name) return false;
  const only = (rates: Rates): Rates => ({ perSession: null, perStep: null, perHour: null, [name]: rates[name] });
  const slope = `Slope: ${ratesText(wide ? trend.slope : only(trend.slope), unit, work, trend)}`;
  if (trend.verdict === 'leak') return slope;
  // Without the floor, a rising line beside "no leak seen" would read as a contradiction.
  const floor = `A leak would show above ${ratesText(only(trend.detectable), unit, work)}`;
  return markup`${trend.to.value === trend.from.value ? 'Slope: 0' : slope}<br>${floor}`;
}

export function seriesFigure(series: Series, report: SoakReport, wide = false): Markup {
  const { owner, metric, unit, values, restarts, trend } = series;
  const name = (owner !== 'pool' && METRICS.get(metric)) || metric;
  const title = `${name}, ${owner}`;
  const last = values.findLast((value) => value !== null);
  const drawn = chart({
    title,
    unit,
    atMs: report.timeline.atMs,
    lines: [{ style: 'measured', values }, ...fitOf(series, report)],
    marks: report.faults.marks,
    restarts,
    window: trend ? [trend.from.index, trend.to.index] : undefined,
    wide,
  });
  const badge = trend && markup`<span class="badge">${BADGES[trend.verdict]}</span>`;
  const slope =
    slopeText(series, unitOf(report), wide) ||
    (last !== undefined && `Not judged. Last sample: ${amountText(last, unit)}`);
  const tone = trend?.verdict === 'clean' && report.verdict === 'inconclusive' ? 'inconclusive' : trend?.verdict;
  return markup`<figure class="${tone}"><figcaption>${wide ? title : name}${badge}</figcaption>${drawn}<p>${slope}</p></figure>`;
}

const grid = (figures: Content): Markup => markup`<div class="grid">${figures}</div>`;

export function memorySection(report: SoakReport): Markup {
  const { series, faults } = report;
  const owners = [...new Set(series.map(({ owner }) => owner))].filter((owner) => owner !== 'pool');
  const key = (style: string, text: string): Markup => markup`<span><i class="${style}"></i>${text}</span>`;
  const legend = [
    key('measured', 'after garbage collection'),
    series.some(({ trend }) => trend) && [key('fit', 'fitted slope'), key('window', 'the part that is judged')],
    series.some(({ restarts }) => restarts.length > 0) && key('restart', 'the thread was replaced'),
    faults.marks.length > 0 && key('fault', 'a kill, freeze or cut'),
  ];
  const rows = owners.map((owner) => {
    const figures = series.filter((each) => each.owner === owner).map((each) => seriesFigure(each, report));
    return markup`<h3>${owner}</h3>${grid(figures)}`;
  });
  return markup`<section><h2>Memory and handles</h2><p class="legend">${legend}</p>${rows}</section>`;
}

export function loadSection({ run, totals, timeline, faults: { marks } }: SoakReport): Markup {
  const work = unitOf({ run });
  const { atMs, sessions, steps, latencyP50Ms, latencyP99Ms } = timeline;
  const figure = (title: string, unit: 'count' | 'ms', lines: Line[], note?: Markup): Markup =>
    markup`<figure><figcaption>${title}</figcaption>${chart({ title, unit, atMs, lines, marks })}${note}</figure>`;
  const latency: Line[] = [
    { style: 'second', values: latencyP99Ms },
    { style: 'measured', values: latencyP50Ms },
  ];
  const keys = markup`<p class="legend"><span><i class="measured"></i>median</span><span><i class="second"></i>99th percentile</span></p>`;
  return markup`<section><h2>Throughput and latency</h2>${grid([
    figure(`${capital(work)}s per second`, 'count', [{ style: 'measured', values: ratesBetween(sessions, atMs) }]),
    totals.steps > 0 && figure('Steps per second', 'count', [{ style: 'measured', values: ratesBetween(steps, atMs) }]),
    figure(`Latency of a whole ${work}`, 'ms', latency, keys),
  ])}</section>`;
}

/** Most gauges never move, and are only listed. */
export function gaugeSection(report: SoakReport): Content {
  const gauges = report.series.filter(({ owner }) => owner === 'pool');
  const levels = ({ values }: Series): number[] => [...new Set(values.filter((value) => value !== null))];
  const moving = gauges.filter((gauge) => levels(gauge).length > 1);
  const still = gauges
    .filter((gauge) => levels(gauge).length === 1)
    .map((gauge) => `${gauge.metric} ${amountText(levels(gauge)[0]!, gauge.unit)}`);
  const open = moving.some(({ trend }) => trend?.verdict === 'leak') && markup` open`;
  return (
    gauges.length > 0 &&
    markup`<section><h2>The pool's gauges</h2><details${open}><summary>${moving.length} of ${gauges.length} moved between samples</summary>${[
      grid(moving.map((gauge) => seriesFigure(gauge, report))),
      still.length > 0 && markup`<p class="quiet">The same in every sample: ${still.join(', ')}</p>`,
    ]}</details></section>`
  );
}
