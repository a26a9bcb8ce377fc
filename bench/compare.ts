import { Bench } from 'tinybench';

export interface Contender {
  readonly name: string;
  /** Does one round of work. It returns the figure, unless that is `work` divided by the time that the round took. */
  readonly round: () => Promise<number | void>;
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

export const median = (values: readonly number[]): number => values.toSorted((a, b) => a - b)[values.length >> 1]!;

/** Runs the contenders in turn, `rounds` times over, so that a slow minute of the machine falls on all of them. */
export async function compare(
  { title, unit, work = 1, rounds = 7, againstBest }: Plan,
  contenders: readonly Contender[],
): Promise<Comparison> {
  const figures = contenders.map((): number[] => []);
  for (let round = -1; round < rounds; round++) {
    const own: (number | void)[] = [];
    const bench = new Bench({ iterations: 1, time: 0, warmup: false, throws: true });
    contenders.forEach(({ name, round }, i) =>
      bench.add(name, async () => void (own[i] = await round()), { async: true }),
    );
    const tasks = await bench.run();
    if (round < 0) continue; // Warm-up.
    tasks.forEach(({ result }, i) => {
      if (result.state !== 'completed') throw new Error(`${contenders[i]!.name} did not complete`);
      figures[i]!.push(own[i] ?? (work * 1000) / result.latency.mean);
    });
  }
  const results = figures.map((values, i) => ({ name: contenders[i]!.name, values }));
  if (againstBest)
    results.unshift(...results.splice(0, results.length - 1).sort((a, b) => median(b.values) - median(a.values)));
  const baseline = results[0]!.values;
  const rows = results.map(({ name, values }) => {
    const ratios = values.map((value, round) => value / baseline[round]!);
    const [min, max] = [Math.min(...values), Math.max(...values)];
    return {
      name,
      median: median(values),
      min,
      max,
      ratio: median(ratios),
      minRatio: Math.min(...ratios),
      maxRatio: Math.max(...ratios),
    };
  });
  return { title, unit, rows };
}
