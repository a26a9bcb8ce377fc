import { blameHeadline, findingSection } from './findings.js';
import { gaugeSection, loadSection, memorySection } from './figures.js';
import { type Content, type Markup, markup } from './markup.js';
import { STYLE } from './style.js';
import type { SoakReport, Verdict } from '../types.js';
import { capital, msText, rateText, ratesText, timeText, unitOf, whole } from '../text.js';

const TITLES: Record<Verdict, string> = {
  clean: 'Clean',
  leak: 'Leak',
  wrong: 'Wrong result',
  regression: 'Worse than the baseline',
  inconclusive: 'Too little data to tell',
  failed: 'The run failed',
};

const ENDINGS: Record<SoakReport['ended'], string | false> = {
  finished: false,
  'stopped-early': 'The run stopped early.',
  interrupted: 'The run was interrupted. This is the verdict so far.',
  unfinished: 'The run is still going, or was killed. This is the verdict so far.',
};

type Row = readonly [name: string, value: Content];

/** A row without a value is left out. */
const list = (rows: Row[]): Markup =>
  markup`<dl>${rows.map(([name, value]) => value && markup`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;

const counts = (all: Record<string, number>): Row[] => Object.entries(all).map(([name, count]) => [name, whole(count)]);

const card = (title: string, rows: Row[]): Content =>
  rows.length > 0 && markup`<div class="card"><h3>${title}</h3>${list(rows)}</div>`;

function header({ verdict, exitCode, headline, ended, findings, run, totals, timeline }: SoakReport): Markup {
  const { sessionsPerSecond, pausedMs, latencyMs } = totals;
  const output = findings[0]?.output;
  return markup`<header class="${verdict}"><p class="quiet">Sepal ${run.mode} report</p><h1>${TITLES[verdict]}</h1>${[
    markup`<p class="headline">${headline}</p>`,
    blameHeadline(findings[0]?.suspects?.[0]),
    output && markup`<p class="quiet">The program's last output</p><pre>${output}</pre>`,
    ENDINGS[ended] && markup`<p>${ENDINGS[ended]}</p>`,
    list([
      [`${capital(unitOf({ run }))}s`, whole(totals.sessions)],
      ['Failed', totals.failedSessions > 0 && whole(totals.failedSessions)],
      ['Steps', totals.steps > 0 && whole(totals.steps)],
      ['Duration', timeText(totals.durationMs)],
      ['Throughput', !!sessionsPerSecond && rateText(sessionsPerSecond)],
      ['Median', latencyMs && msText(latencyMs.p50)],
      ['90th percentile', latencyMs && msText(latencyMs.p90)],
      ['99th percentile', latencyMs && msText(latencyMs.p99)],
      ['Samples', `${whole(timeline.atMs.length)}${pausedMs ? `, in ${timeText(pausedMs)}` : ''}`],
      ['Seed', run.seed !== null && String(run.seed)],
      ['Exit code', String(exitCode)],
    ]),
  ]}</header>`;
}

function runSection({ run, totals, detectable, held, faults, snapshots }: SoakReport): Markup {
  const { bytesPerSession = null, bytesPerStep = null, bytesPerHour = null } = run.thresholds;
  const thresholds = { perSession: bytesPerSession, perStep: bytesPerStep, perHour: bytesPerHour };
  const code = (text: string | undefined): Content => text && markup`<code>${text}</code>`;
  const work = unitOf({ run });
  const kept = counts(held ?? {}).filter(([, count]) => count !== '0');
  const cards = [
    card('Settings', [
      ['Started', run.startedAt],
      ['Command', code(run.command?.join(' '))],
      ...(run.requests ?? []).map((request): Row => ['Request', code(request)]),
      ['Load', code(run.load)],
      ['Handler', code(run.handler)],
      ['Processor', code(run.processor)],
      ['Workload', code(run.workload)],
      ['Scenarios', run.scenarios.join(', ')],
      ['Chaos', !run.command && (run.chaos ? 'on' : 'off')],
      ['A leak is above', ratesText(thresholds, 'bytes', work)],
      ['Smallest visible leak', detectable ? ratesText(detectable, 'bytes', work) : 'unknown'],
      ['Versions', `Sepal ${run.sepalVersion}, Node ${run.nodeVersion}`],
    ]),
    card('Faults injected', counts(faults.counts)),
    card(`How ${work}s ended`, counts(totals.ends)),
    card('Pushes', counts(totals.pushes)),
    held &&
      card('Held after the last session', [...kept, ['Gauges at zero', whole(Object.keys(held).length - kept.length)]]),
  ];
  const files =
    snapshots.length > 0 &&
    markup`<h3>Heap snapshots</h3><p>Open them in the Memory panel of DevTools. They may hold secrets, and are not part of this page.</p><ul>${snapshots.map(
      (path) => markup`<li>${code(path)}</li>`,
    )}</ul>`;
  return markup`<section><h2>The run</h2><div class="cards">${cards}</div>${files}</section>`;
}

/** The report as one page, which runs no script and loads nothing. */
export function renderHtml(report: SoakReport): string {
  const charts =
    report.timeline.atMs.length > 0
      ? [memorySection(report), loadSection(report), gaugeSection(report)]
      : markup`<section><h2>Memory and handles</h2><p>No samples were taken.</p></section>`;
  return markup`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${TITLES[report.verdict]} · Sepal ${report.run.mode} report</title>
<style>${STYLE}</style>
${header(report)}
<main>${[findingSection(report), charts, runSection(report)]}</main>
</html>
`.source;
}
