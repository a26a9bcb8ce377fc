import assert from 'node:assert/strict';
import fc from 'fast-check';
import { renderHtml } from '#lib/soak/report/html/page.js';
import { axisOf } from '#lib/soak/report/html/axis.js';
import { MAX_SAMPLES } from '#lib/soak/report/types.js';

const MB = 1024 * 1024;
const rates = (perSession) => ({ perSession, perStep: perSession / 2, perHour: perSession * 3_600 });

/** A leak in `handler 0`. `text` passes over every string that can come from the user's program. */
function leakReport({ samples = 20, text = (value) => value } = {}) {
  const each = (valueAt) => Array.from({ length: samples }, (_, i) => valueAt(i));
  const [from, to] = [samples >> 1, samples - 1].map((index) => ({ index, value: (4 + index) * MB }));
  const trend = { verdict: 'leak', from, to, slope: rates(96), low: rates(90), high: rates(99), detectable: rates(2) };
  const heap = { metric: 'heap', unit: 'bytes', values: each((i) => (4 + i) * MB), restarts: [] };
  const suspect = {
    kind: text('Date'),
    count: 4_000,
    bytes: 2 * MB,
    path: ['module mine.js', 'visits: Array', '[…]: Date'].map(text),
    variable: text('visits'),
    file: text('/app/mine.js'),
    line: 7,
  };
  return {
    format: 1,
    verdict: 'leak',
    exitCode: 1,
    headline: text('The heap grew'),
    run: {
      mode: 'soak',
      startedAt: text('2026-01-01T00:00:00.000Z'),
      sepalVersion: text('0.1.0'),
      nodeVersion: text('v20.19.0'),
      seed: 0,
      scenarios: [text('churn')],
      chaos: false,
      handler: text('/app/mine.js'),
      thresholds: { bytesPerSession: 1 },
    },
    ended: 'finished',
    totals: { durationMs: 20_000, sessions: 20, steps: 40, failedSessions: 0, ends: { [text('END')]: 20 }, pushes: {} },
    findings: [
      {
        kind: 'leak',
        message: text('It grew'),
        count: 1,
        owner: text('handler 0'),
        metric: 'heap',
        suspects: [suspect],
      },
    ],
    detectable: rates(2),
    held: { [text('sessions')]: 3 },
    faults: { counts: {}, marks: [] },
    timeline: {
      atMs: each((i) => i * 1_000),
      sessions: each((i) => i * 100),
      steps: each((i) => i * 200),
      sessionsPerSecond: each((i) => (i ? 100 : null)),
      stepsPerSecond: each((i) => (i ? 200 : null)),
      latencyP50Ms: each(() => 0.2),
      latencyP99Ms: each(() => 3),
    },
    series: [
      { ...heap, owner: text('handler 0'), trend: samples >= 4 ? trend : null },
      { owner: 'pool', metric: text('queued'), unit: 'count', values: each((i) => i % 2), restarts: [], trend: null },
    ],
    snapshots: [text('/snapshots/after.heapsnapshot')],
  };
}

const tagsOf = (page) => page.match(/<\/?\w+/g);
const textOf = (page) => page.replace(/<style>.*<\/style>|<[^>]*>/gs, '');
const pathOf = (page, style) => page.match(new RegExp(`<path class="${style}" d="([^"]*)"`))[1];
const pointsOf = (path) => [...path.matchAll(/[ML]([\d.]+) ([\d.]+)/g)].map(([, x, y]) => [Number(x), Number(y)]);

describe('the HTML report', () => {
  it('gives the verdict, the seed, the slope, the line at fault and the path', () => {
    const page = renderHtml(leakReport());
    assert.match(page, /<h1>Leak<\/h1>/);
    assert.match(page, /class="blamed"><code>visits: Array/);
    for (const expected of [
      'Look at visits in /app/mine.js:7',
      'Seed0',
      '96 B per session (95%: 90 B to 99 B)',
      '4,000 more of Date, 2 MB',
      'They may hold secrets',
    ]) {
      assert.ok(textOf(page).includes(expected), expected);
    }
  });

  it('keeps names as text, and loads nothing', () => {
    const plain = renderHtml(leakReport());
    const page = renderHtml(leakReport({ text: (value) => `${value} "'></code><img src=x>&amp;\u202e` }));
    assert.deepEqual(tagsOf(page), tagsOf(plain));
    assert.ok(page.includes('visits &#34;&#39;&#62;&#60;/code&#62;&#60;img src=x&#62;&#38;amp;\ufffd'));
    assert.doesNotMatch(plain, /<script|<link|src=|href=|url\(|@import/);
  });

  it('lays the fitted line on samples that grow evenly with the work, whatever the clock did', () => {
    const report = leakReport();
    report.timeline.atMs = report.timeline.atMs.map((ms) => ms ** 2);
    const page = renderHtml(report);
    const measured = pointsOf(pathOf(page, 'measured'));
    assert.deepEqual(pointsOf(pathOf(page, 'fit')), measured.slice(10));
    assert.ok(measured.at(-1)[1] < measured[0][1], 'more is higher');
  });

  it('breaks a line at a restart and at a gap, and marks restarts and faults where they were', () => {
    const report = leakReport();
    report.series[0].restarts = [5];
    report.series[0].values[8] = null;
    report.faults = { counts: { 'killed-handler': 1 }, marks: [{ atMs: 5_000, kind: 'killed-handler' }] };
    const page = renderHtml(report);
    assert.equal(pathOf(page, 'measured').match(/M/g).length, 3);
    const [x] = pointsOf(pathOf(page, 'measured'))[5];
    assert.equal(pointsOf(pathOf(page, 'restart'))[0][0], x);
    assert.equal(Math.round(pointsOf(pathOf(page, 'fault'))[0][0] + 3), Math.round(x));
    assert.match(page, /<title>killed-handler at 5 s/);
  });

  for (const samples of [0, 1, 2]) {
    it(`has no holes with ${samples} samples`, () => {
      const page = renderHtml({ ...leakReport({ samples }), verdict: 'inconclusive', detectable: null, held: null });
      assert.match(page, /Too little data to tell/);
      assert.doesNotMatch(page, /NaN|undefined|null|Infinity|false/);
    });
  }

  it('stays under 5 MB with the most samples, 32 threads and a fault every ten seconds for twelve hours', () => {
    const report = leakReport({ samples: MAX_SAMPLES });
    report.timeline.atMs = report.timeline.atMs.map((ms) => ms * 108);
    report.series = Array.from({ length: 96 }, (_, i) => ({ ...report.series[0], owner: `handler ${i % 32}` }));
    report.faults.marks = Array.from({ length: 4_320 }, (_, i) => ({ atMs: i * 10_000, kind: 'frozen-handler' }));
    assert.ok(Buffer.byteLength(renderHtml(report)) < 5 * MB);
  });

  it('gives any range an axis that covers it, with a few labels that all differ', () => {
    const units = fc.constantFrom('bytes', 'count', 'ms');
    fc.assert(
      fc.property(fc.nat(), fc.nat(), units, (low, span, unit) => {
        const { min, max, ticks } = axisOf(low, low + span, unit, 4);
        assert.ok(min <= low + 1e-3 && max >= low + span - 1e-3 && max > min && ticks.length <= 7);
        assert.equal(new Set(ticks.map(({ label }) => label)).size, ticks.length);
      }),
    );
  });
});
