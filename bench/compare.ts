import { Bench, type FnOptions, now, type Statistics } from 'tinybench';
import { chosenCount } from './settings.js';
import { asSample, resultOf, statisticsOf } from './statistics.js';

export interface Contender {
  readonly name: string;
  /**
   * Does one round of work, counted from 0. It returns the figure, unless that is `work` divided by the time that the
   * round took.
   */
  readonly round: (round: number) => Promise<number | void>;
  /** In place of the plan's `work`. */
  readonly work?: number;
  /** Called after the last round, for what to print beside the figures. */
  readonly note?: () => string;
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
  notes?: string[];
}

interface Plan {
  title: string;
  unit: string;
  work?: number;
  /** SEPAL_BENCH_ROUNDS overrides it. */
  rounds?: number;
  /** The contenders have warmed up already, so no round is discarded. */
  isWarm?: boolean;
  /** Also notes the last contender's ratio to each one between it and the baseline. */
  lastBesideAll?: boolean;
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

const ratiosOf = (figures: readonly number[], baseline: readonly number[]): Statistics =>
  statisticsOf(figures.map((figure, round) => figure / baseline[round]!));

/** Runs the contenders in turn, `rounds` times over, so that a slow minute of the machine falls on all of them. */
export async function compare(
  { title, unit, work = 1, rounds: plannedRounds = 7, isWarm, lastBesideAll, againstBest }: Plan,
  contenders: readonly Contender[],
): Promise<Comparison> {
  const rounds = chosenCount('ROUNDS') ?? plannedRounds;
  // By default tinybench finishes one task before it begins the next. So all begin at once, and wait for their turns.
  const bench = new Bench({
    concurrency: 'bench',
    iterations: rounds,
    time: 0,
    warmup: !isWarm,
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
        const figure =
          (await contender.round(byRound[i]!.length)) ?? (1000 * (contender.work ?? work)) / (now() - startMs);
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
    const note = contenders[i]!.note?.();
    return { name: task.name, median, min, max, notes: note ? [note] : [], figures: byRound[i]!.slice(-rounds) };
  });
  if (againstBest) results.unshift(...results.splice(0, results.length - 1).sort((a, b) => b.median - a.median));
  const last = results.at(-1)!;
  for (const { name, figures } of lastBesideAll ? results.slice(1, -1) : []) {
    last.notes.push(`${ratiosOf(last.figures, figures).p50.toFixed(2)} to ${name}`);
  }
  const rows = results.map(({ figures, ...row }) => {
    const ratios = ratiosOf(figures, results[0]!.figures);
    return { ...row, ratio: ratios.p50, minRatio: ratios.min, maxRatio: ratios.max };
  });
  return { title, unit, rows };
}
