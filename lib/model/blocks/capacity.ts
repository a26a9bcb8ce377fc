// How large the KV cache is made for what its sequences need.
import { MAX_SEQUENCES } from '../sizes.js';

export interface Capacity {
  /** A cell holds one token, in every loaded block. */
  readonly cells: number;
  readonly sequences: number;
}

export interface Budget {
  readonly bytes: number;
  readonly cellBytes: number;
  /** A recurrent model's, for each sequence. */
  readonly stateBytes: number;
  /** The context holds one sequence at a time. */
  readonly isSolitary?: boolean;
}

/** libllama rounds a cache up to a multiple of this. */
const CELL_STEP = 256;
/** A sequence with no state costs next to nothing. */
const FEWEST_SEQUENCES = 32;
const MOST_CELLS = 2 ** 30;

/** One step and one sequence are allowed past the budget, for the session that measures the model's speed. */
export const overflows = ({ cells, sequences }: Capacity, { bytes, cellBytes, stateBytes }: Budget): boolean =>
  (cells - CELL_STEP) * cellBytes + (sequences - 1) * stateBytes > bytes;

/** Sizes double, so that moving the sequences costs little beside computing them. */
export function capacityFor(need: Capacity, budget: Budget, parkedBytes: number): Capacity {
  const { bytes, cellBytes, stateBytes, isSolitary } = budget;
  const room = bytes - parkedBytes;
  const doubled = 2 ** Math.ceil(Math.log2(Math.max(need.sequences, stateBytes > 0 ? 1 : FEWEST_SEQUENCES)));
  const affordable = stateBytes > 0 ? Math.floor((room - need.cells * cellBytes) / stateBytes) : MAX_SEQUENCES;
  const sequences = isSolitary ? 1 : Math.max(1, need.sequences, Math.min(doubled, affordable));

  // While sequences move they are held twice. The last step is fourfold, to keep that within a quarter of the budget.
  const most = Math.min(MOST_CELLS, (room - sequences * stateBytes) / cellBytes);
  let cells = most;
  for (let smaller = cells / 4; smaller >= Math.max(need.cells, CELL_STEP / 2); smaller /= 2) cells = smaller;
  // A full cache should not have to move again for one more sequence.
  const isFinal = cells === most && cells > CELL_STEP && stateBytes === 0 && !isSolitary;
  return {
    cells: Math.ceil(Math.max(1, need.cells, cells) / CELL_STEP) * CELL_STEP,
    sequences: isFinal ? MAX_SEQUENCES : sequences,
  };
}

export const isOversized = (now: Capacity, fitting: Capacity): boolean =>
  now.cells >= 4 * fitting.cells || now.sequences >= 4 * fitting.sequences;

/** Parked sequences are held beside the cache, so only one that spans a quarter of the budget at most counts. */
export const isSparse = (spanCells: number, usedCells: number, { bytes, cellBytes }: Budget): boolean =>
  spanCells > Math.max(CELL_STEP, 2 * usedCells) && spanCells * cellBytes <= bytes / 4;
