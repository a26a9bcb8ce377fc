// A faulty GPU or an overflow gives NaN. Such an output never leaves the node, and shows in its health.
import { SepalError } from '../../errors.js';
import type { Served } from './served.js';

/** A bad output is forgotten after this. Clients avoid such a node, so it may never get a step that clears it. */
const REMEMBER_MS = 60_000n;

/** Records whether the latest step's output was good. Inputs have been checked, so a bad one is this node's own. */
export function checkOutput({ badOutputAt }: Served, isGood: boolean): void {
  Atomics.store(badOutputAt, 0, isGood ? 0n : BigInt(Date.now()));
  if (isGood) return;
  throw new SepalError('BAD_OUTPUT', "This node's blocks gave NaN or an overflow. Try another --device or --weights");
}

export const gaveBadOutput = ({ badOutputAt }: Served): boolean =>
  BigInt(Date.now()) - Atomics.load(badOutputAt, 0) < REMEMBER_MS;

/** A norm squares each value, so one past this overflows a float32 in the next block. */
const MAX_MAGNITUDE = 2 ** 63;

/** Whether hidden states can be computed with: no NaN, and nothing that is infinite or about to be. */
export function isFinite32(values: Float32Array): boolean {
  for (let i = 0; i < values.length; i++) if (!(Math.abs(values[i]!) < MAX_MAGNITUDE)) return false;
  return true;
}
