// Growth that Sepal's own loads are known to cause, and that has a bound.
import { MB } from '../../../limits.js';
import type { Allowance, RunInfo } from '../../report/types.js';

const KB = 1024;

/**
 * For a run whose harness shares the measured main thread. Some of its code runs so seldom that it never finishes
 * warming up, such as the code that replaces a thread.
 */
export const HARNESS_ALLOWANCES: Allowance[] = [{ kind: 'main', metric: 'heap', amount: 64 * KB, perRestart: 4 * KB }];

/** A node's handler first meets the code for pushes when a new push stream lands on it, which may be late in a run. */
const LATE_PUSHES: Allowance = { kind: 'handler', metric: 'heap', amount: 192 * KB };

/**
 * Under chaos, nodes come and go on the main thread. Each host remembers one for ten minutes, in a record that pins one
 * of Node's 8 KB buffer pools, and libp2p's timeouts hold all of it for some seconds.
 */
const DEPARTED_NODES = ['heap', 'external'].map((metric): Allowance => ({ kind: 'main', metric, amount: MB }));

export const swarmAllowances = (chaos = false): Allowance[] => [
  ...HARNESS_ALLOWANCES,
  LATE_PUSHES,
  ...(chaos ? DEPARTED_NODES : []),
];

/** For stored samples that list no allowances. They are all of Sepal's own pools, so their scenario tells. */
export const impliedAllowances = ({ scenarios, chaos }: RunInfo): Allowance[] =>
  scenarios.includes('swarm') ? swarmAllowances(chaos) : HARNESS_ALLOWANCES;
