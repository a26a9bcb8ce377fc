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

/** Of a value's upper 16 bits: all of these are set in NaN and in infinity. */
const EXPONENT = { F32: 0x7f80, BF16: 0x7f80, F16: 0x7c00 };

/** Damage that would give garbage without an error. A norm of zeros is what a download leaves that was never filled in. */
export function checkValues({ path, name, dtype }: TensorFile, stored: Uint8Array, isWhole: boolean): void {
  const halves = new Uint16Array(stored.buffer, stored.byteOffset, stored.length / 2);
  const [step, exponent] = [dtype === 'F32' ? 2 : 1, EXPONENT[dtype]];
  const damaged = (how: string): SepalError =>
    new SepalError('BAD_CHECKPOINT', `${path} is damaged: "${name}" ${how}. Delete it, and fetch it again`);
  for (let i = step - 1; i < halves.length; i += step) {
    if ((halves[i]! & exponent) === exponent) throw damaged('holds NaN or infinity');
  }
  if (isWhole && name.endsWith('norm.weight') && halves.every((half) => half === 0)) throw damaged('is all zeros');
}
