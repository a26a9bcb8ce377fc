import { SepalError } from '../../errors.js';
import type { TensorFile } from '../types.js';
import { ggml } from './ggml.js';

export const STORED_TYPES = { F32: 'f32', F16: 'f16', BF16: 'bf16' } as const;

/** Turns values as a checkpoint stores them into f32. `stored` must hold as many as `target`. */
export function widen(dtype: TensorFile['dtype'], stored: Uint8Array, target: Float32Array): void {
  if (dtype === 'BF16') ggml.bf16_to_fp32_row(stored, target, target.length);
  else if (dtype === 'F16') ggml.fp16_to_fp32_row(stored, target, target.length);
  else new Uint8Array(target.buffer, target.byteOffset, target.byteLength).set(stored);
}

export const truncated = ({ path, name }: TensorFile): SepalError =>
  new SepalError('BAD_CHECKPOINT', `${path} ends in the middle of ${name}`);
