import type { RunRecord } from './record.js';
import { MAX_SAMPLES, type Timeline } from '../report/types.js';

export interface Reading {
  owner: string;
  metric: string;
  unit: 'bytes' | 'count';
  value: number;
  /** Changes when the owner is replaced. */
  life: number;
}

type Moment = { [Name in keyof Timeline]: NonNullable<Timeline[Name]>[number] };

interface Column extends Pick<Reading, 'owner' | 'metric' | 'unit'> {
  readonly values: Float64Array;
  readonly lives: Float64Array;
}

const MOMENT: (keyof Timeline)[] = [
  'atMs',
  'sessions',
  'steps',
  'sessionsPerSecond',
  'stepsPerSecond',
  'latencyP50Ms',
  'latencyP99Ms',
  'pausedMs',
];

const blank = (): Float64Array => new Float64Array(MAX_SAMPLES).fill(NaN);

/**
 * The samples of a run. Each column is allocated at its full size, because a growing one would look like a leak on the
 * main thread. When the columns are full, every other sample is dropped, and half as many are kept from then on.
 */
export class History {
  readonly #moments = new Map(MOMENT.map((name) => [name, blank()]));
  readonly #columns = new Map<string, Column>();
  #kept = 0;
  #added = 0;
  #stride = 1;
  /** Includes the newest sample even if the stride skips it. The next sample then overwrites it. */
  #length = 0;

  add(moment: Moment, readings: readonly Reading[]): void {
    if (this.#kept === MAX_SAMPLES) this.#thin();
    const at = this.#kept;
    for (const [name, values] of this.#moments) values[at] = moment[name] ?? NaN;
    for (const { values, lives } of this.#columns.values()) values[at] = lives[at] = NaN;
    for (const { owner, metric, unit, value, life } of readings) {
      const key = `${owner}\n${metric}`;
      let column = this.#columns.get(key);
      if (!column) this.#columns.set(key, (column = { owner, metric, unit, values: blank(), lives: blank() }));
      column.values[at] = value;
      column.lives[at] = life;
    }
    this.#length = at + 1;
    if (this.#added++ % this.#stride === 0) this.#kept++;
  }

  read(): Pick<RunRecord, 'timeline' | 'series'> {
    const list = (values: Float64Array): (number | null)[] =>
      Array.from(values.subarray(0, this.#length), (value) => (Number.isNaN(value) ? null : value));
    const timeline = Object.fromEntries([...this.#moments].map(([name, values]) => [name, list(values)]));
    const series = [...this.#columns.values()].map(({ values, lives, ...names }) => {
      const restarts: number[] = [];
      let last: number | undefined;
      for (const [index, life] of list(lives).entries()) {
        if (life === null) continue;
        if (last !== undefined && life !== last) restarts.push(index);
        last = life;
      }
      return { ...names, values: list(values), restarts };
    });
    return { timeline: timeline as unknown as Timeline, series };
  }

  #thin(): void {
    const columns = [...this.#columns.values()].flatMap(({ values, lives }) => [values, lives]);
    for (const values of [...this.#moments.values(), ...columns]) {
      for (let i = 0; i < MAX_SAMPLES / 2; i++) values[i] = values[2 * i]!;
      values.fill(NaN, MAX_SAMPLES / 2);
    }
    this.#kept = MAX_SAMPLES / 2;
    this.#stride *= 2;
  }
}
