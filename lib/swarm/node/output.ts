// A faulty GPU or an overflow gives NaN. Such an output never leaves the node, and shows in its health.
import { SepalError } from '../../errors.js';
import { areLogits, isFinite32 } from '../wire/tensor.js';
import type { Served } from './step.js';

/** Clients avoid the node meanwhile, so it may get no step with which to show that it is well again. */
const REMEMBER_MS = 60_000n;

/** Shared by a node's threads: when the latest step ran if its output was bad, and otherwise 0. */
export type OutputMemory = BigInt64Array;

export const outputMemory = (): OutputMemory => new BigInt64Array(new SharedArrayBuffer(8));

/** Inputs have been checked, so a bad output is this node's own. */
export function checkOutput(hidden: Float32Array, { logitsSize, outputMemory: memory }: Served): Float32Array {
  const isGood = (logitsSize ? areLogits : isFinite32)(hidden);
  Atomics.store(memory, 0, isGood ? 0n : BigInt(Date.now()));
  if (isGood) return hidden;
  throw new SepalError('BAD_OUTPUT', "This node's blocks gave NaN or an overflow. Try another --device or --weights");
}

export const gaveBadOutput = (memory: OutputMemory): boolean =>
  BigInt(Date.now()) - Atomics.load(memory, 0) < REMEMBER_MS;
