import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { History } from '#lib/soak/measure/history.js';
import { DEFAULT_THRESHOLDS } from '#lib/soak/judge/verdict.js';

export const KB = 1024;
export const MB = 1024 * KB;

/** A module from its source. */
export const inline = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

/** Call it in a suite. The folder is `temporary.path`, and is new for each spec. */
export function temporaryFolder() {
  const temporary = {};
  beforeEach(() => (temporary.path = mkdtempSync(join(tmpdir(), 'sepal-spec-'))));
  afterEach(() => rmSync(temporary.path, { recursive: true }));
  return temporary;
}

/**
 * The record of a made-up run. `series` maps `owner/metric` to a function of the sessions so far, which returns a
 * value or `{ value, life }`. Each session has two steps.
 */
export function recordOf(series, { sessions = 100_000, samples = 48, durationMs = 60_000, thresholds, random } = {}) {
  const history = new History();
  for (let i = 0; i <= samples; i++) {
    const share = (i + (random && i > 0 && i < samples ? 0.9 * (random() - 0.5) : 0)) / samples;
    const count = Math.round(share * sessions);
    const readings = Object.entries(series).map(([name, at]) => {
      const [owner, metric] = name.split('/');
      const read = at(count);
      const unit = ['heap', 'external', 'native', 'resident'].includes(metric) ? 'bytes' : 'count';
      return { owner, metric, unit, life: 0, ...(typeof read === 'number' ? { value: read } : read) };
    });
    const speed = { sessionsPerSecond: 1000, stepsPerSecond: 2000, latencyP50Ms: 5, latencyP99Ms: 20 };
    history.add({ atMs: share * durationMs, sessions: count, steps: 2 * count, ...speed }, readings);
  }
  const versions = { startedAt: '2025-01-01T00:00:00.000Z', sepalVersion: '0.1.0', nodeVersion: 'v20.19.0' };
  const run = { mode: 'soak', seed: 1, scenarios: ['churn'], chaos: false, allowances: [], ...versions };
  return {
    format: 1,
    run: { ...run, thresholds: thresholds ?? DEFAULT_THRESHOLDS },
    ended: 'finished',
    totals: { durationMs, sessions, steps: 2 * sessions, failedSessions: 0, ends: {}, pushes: {} },
    findings: [],
    held: {},
    faults: { counts: {}, marks: [] },
    suspects: {},
    snapshots: [],
    ...history.read(),
  };
}
