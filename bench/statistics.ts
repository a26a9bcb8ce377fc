import { Bench, type FnReturnedObject, type Statistics, type Task } from 'tinybench';

/** Makes tinybench record a figure, in any unit, in place of the time that the call took. */
export function asSample(figure: number): FnReturnedObject {
  // tinybench would silently record the time instead.
  if (!Number.isFinite(figure) || figure < 0) throw new Error(`A figure must be finite and not negative: ${figure}`);
  return { overriddenDuration: figure };
}

/** The statistics of a task that has run. */
export function resultOf({ name, result }: Task): Statistics {
  if (result.state !== 'completed') throw new Error(`${name} has no samples`);
  return result.latency;
}

const benchOf = (iterations: number): Bench => new Bench({ iterations, time: 0, warmup: false, throws: true });

/** For figures that were measured elsewhere, such as the gaps between an answer's tokens. */
export function statisticsOf(figures: readonly number[]): Statistics {
  let next = 0;
  const bench = benchOf(figures.length).add('A list of figures', () => asSample(figures[next++]!), { async: false });
  return resultOf(bench.runSync()[0]!);
}

/** The median time of `count` calls, made one at a time, in microseconds. */
export async function medianMicros(count: number, call: () => Promise<unknown>): Promise<number> {
  const [task] = await benchOf(count).add('A timed call', call, { async: true }).run();
  return 1000 * resultOf(task!).p50;
}
