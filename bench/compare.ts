import { Bench, type FnOptions, now } from 'tinybench';
import { asSample, resultOf, statisticsOf } from './statistics.js';

export interface Contender {
  readonly name: string;
  /** Does one round of work. It returns the figure, unless that is `work` divided by the time that the round took. */
  readonly round: () => Promise<number | void>;
  /** In place of the plan's `work`. */
  readonly work?: number;
}

export interface Comparison {
  readonly title: string;
  readonly unit: string;
  /** Each ratio is to the first, which is the baseline. Its range is that of the ratios within each round. */
  readonly rows: Row[];
}

interface Row {
  name: string;
  median: number;
  min: number;
  max: number;
  ratio: number;
  minRatio?: number;
  maxRatio?: number;
}

interface Plan {
  title: string;
  unit: string;
  work?: number;
  rounds?: number;
  /** Makes the baseline whichever contender, the last apart, has the highest figure. */
  againstBest?: boolean;
}

/**
 * Returns a function that makes the hooks for one tinybench task. Tasks with these hooks run one iteration at a time,
 * in the order in which they asked. After `failed` has fired, no iteration starts.
 */
function takingTurns(failed: AbortSignal): () => FnOptions {
  let lastTurn = Promise.resolve();
  return () => {
    let endTurn: () => void;
    return {
      async beforeEach() {
        const turnBefore = lastTurn;
        lastTurn = new Promise((resolve) => (endTurn = resolve));
        await turnBefore;
        failed.throwIfAborted();
      },
      afterEach: () => endTurn(),
    };
  };
}

/** Runs the contenders in turn, `rounds` times over, so that a slow minute of the machine falls on all of them. */
export async function compare(
  { title, unit, work = 1, rounds = 7, againstBest }: Plan,
  contenders: readonly Contender[],
): Promise<Comparison> {
  // By default tinybench finishes one task before it begins the next. So all begin at once, and wait for their turns.
  const bench = new Bench({
    concurrency: 'bench',
    iterations: rounds,
    time: 0,
    warmupIterations: 1,
    warmupTime: 0,
    throws: true,
  });
  const failure = new AbortController();
  const turns = takingTurns(failure.signal);
  // tinybench sorts its samples, and the ratios need to know which ones are from the same round.
  const byRound = contenders.map((): number[] => []);
  for (const [i, contender] of contenders.entries()) {
    const sample = async (): Promise<unknown> => {
      try {
        const startMs = now();
        const figure = (await contender.round()) ?? (1000 * (contender.work ?? work)) / (now() - startMs);
        byRound[i]!.push(figure);
        return asSample(figure);
      } catch (error) {
        failure.abort(error);
        throw error;
      }
    };
    bench.add(contender.name, sample, { ...turns(), async: true });
  }

  const results = (await bench.run()).map((task, i) => {
    const { p50: median, min, max } = resultOf(task);
    return { name: task.name, median, min, max, figures: byRound[i]!.slice(-rounds) };
  });
  if (againstBest) results.unshift(...results.splice(0, results.length - 1).sort((a, b) => b.median - a.median));
  const baseline = results[0]!.figures;
  const rows = results.map(({ figures, ...row }) => {
    const ratios = statisticsOf(figures.map((figure, round) => figure / baseline[round]!));
    return { ...row, ratio: ratios.p50, minRatio: ratios.min, maxRatio: ratios.max };
  });
  return { title, unit, rows };
}
