// A faulty GPU or an overflow gives NaN. Such an output never leaves the node, and shows in its health.
import { SepalError } from '../../errors.js';
import { areLogits, isFinite32 } from '../wire/tensor.js';
import type { Served } from './served.js';

/** A bad output is forgotten after this. Clients avoid such a node, so it may never get a step that clears it. */
const REMEMBER_MS = 60_000n;

/** Inputs have been checked, so a bad output is this node's own. */
export function checkOutput(hidden: Float32Array, { logitsSize, badOutputAt }: Served): Float32Array {
  const isGood = (logitsSize ? areLogits : isFinite32)(hidden);
  Atomics.store(badOutputAt, 0, isGood ? 0n : BigInt(Date.now()));
  if (isGood) return hidden;
  throw new SepalError('BAD_OUTPUT', "This node's blocks gave NaN or an overflow. Try another --device or --weights");
}

export const gaveBadOutput = ({ badOutputAt }: Served): boolean =>
  BigInt(Date.now()) - Atomics.load(badOutputAt, 0) < REMEMBER_MS;
