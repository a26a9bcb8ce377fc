// What a stored record must look like. It uses superstruct because zod alone would double the size of `sepal-pool`.
import {
  array,
  define,
  enums,
  literal,
  mask,
  nullable,
  object,
  optional,
  record,
  refine,
  size,
  string,
  type Struct,
  StructError,
  type as looseObject,
} from 'superstruct';
import { clip } from '../../errors.js';
import type { RunRecord } from '../measure/record.js';
import { FINDING_VERDICTS, MAX_SAMPLES, REPORT_FORMAT } from './types.js';

/** A message quotes the wrong value, which may be as long as the file. */
const MAX_MESSAGE = 200;

const list = <Item>(item: Struct<Item>): Struct<Item[], Struct<Item>> => size(array(item), 0, MAX_SAMPLES);
const number = define<number>('number', Number.isFinite);
const text = string();
const totals = list(number);
const gaps = list(nullable(number));
const counts = record(text, number);

const fields = object({
  format: literal(REPORT_FORMAT),
  run: looseObject({
    mode: enums(['soak', 'watch']),
    startedAt: text,
    seed: nullable(number),
    scenarios: list(text),
    thresholds: counts,
    unit: optional(enums(['session', 'request'])),
    command: optional(array(text)),
    requests: optional(array(text)),
    allowances: optional(list(object({ kind: text, metric: text, amount: number, perRestart: optional(number) }))),
  }),
  ended: enums(['finished', 'stopped-early', 'interrupted', 'unfinished']),
  totals: object({
    durationMs: number,
    sessions: number,
    steps: number,
    failedSessions: number,
    sessionsPerSecond: optional(number),
    pausedMs: optional(number),
    latencyMs: optional(nullable(object({ p50: number, p90: number, p99: number, max: number }))),
    ends: counts,
    pushes: counts,
  }),
  findings: array(
    looseObject({ kind: enums(Object.keys(FINDING_VERDICTS)), message: text, count: number, output: optional(text) }),
  ),
  suspects: record(text, array(looseObject({ kind: text, count: number, bytes: number, path: array(text) }))),
  snapshots: array(text),
  held: nullable(counts),
  faults: object({ counts, marks: array(object({ atMs: number, kind: text })) }),
  timeline: object({
    atMs: totals,
    sessions: totals,
    steps: totals,
    sessionsPerSecond: gaps,
    stepsPerSecond: gaps,
    latencyP50Ms: gaps,
    latencyP99Ms: gaps,
    pausedMs: optional(gaps),
  }),
  series: array(object({ owner: text, metric: text, unit: enums(['bytes', 'count']), values: gaps, restarts: totals })),
});

const shape = refine(fields, 'lengths', ({ timeline, series }) => {
  const lists = [...Object.values(timeline), ...series.map(({ values }) => values)];
  return lists.every((values) => values?.length === timeline.atMs.length) || 'Its series differ in length';
});

/** Returns the record without the fields that it should not have. Throws an error that names the first wrong one. */
export function checkRecord(stored: unknown): RunRecord {
  try {
    return mask(stored, shape) as unknown as RunRecord;
  } catch (error) {
    if (!(error instanceof StructError)) throw error;
    throw new Error(clip(error.message.replace(/^At path: (.*?) -- /, '$1: '), MAX_MESSAGE));
  }
}
