// A model as libllama sees it: keys and tensors under GGUF's names. Safetensors checkpoints are described this way too.

/** In the order of their numbers in the format. */
export const VALUE_TYPES = [
  'u8',
  'i8',
  'u16',
  'i16',
  'u32',
  'i32',
  'f32',
  'bool',
  'str',
  'array',
  'u64',
  'i64',
  'f64',
] as const;

export type ValueType = Exclude<(typeof VALUE_TYPES)[number], 'array'>;

/** A number that JSON cannot hold exactly is kept as its text. */
export type Scalar = number | boolean | string;

export interface Value {
  readonly type: ValueType;
  readonly value: Scalar | readonly Scalar[];
}

export type Keys = Readonly<Record<string, Value>>;

/** Bytes of one of a checkpoint's files. */
export interface Span {
  readonly file: string;
  readonly offset: number;
  readonly bytes: number;
}

/** Of every `period` rows of a stored matrix, `picks` are taken, in that order. */
export interface RowOrder {
  readonly period: number;
  readonly picks: readonly number[];
}

export interface Tensor {
  readonly name: string;
  /** ggml's number for it. */
  readonly type: number;
  /** The size that is contiguous in memory comes first. */
  readonly shape: readonly number[];
  readonly bytes: number;
  /** Where it is stored. With neither this nor `values`, libllama wants it to exist, but never computes with it. */
  readonly stored?: StoredTensor | undefined;
  readonly values?: readonly number[] | undefined;
}

export interface StoredTensor extends Span {
  /** In its own file. */
  readonly name: string;
  readonly type: number;
  readonly rows?: RowOrder | undefined;
  /** Multiplies every value. */
  readonly scale?: number | undefined;
}

export interface Gguf {
  readonly architecture: string;
  readonly keys: Keys;
  readonly tensors: readonly Tensor[];
}

/** What a checkpoint in GGUF files holds. The tokenizer's lists are left in the header. */
export interface GgufFiles extends Gguf {
  /** The first part's header. */
  readonly header: Span;
}

/** ggml's number for this type of tensor. */
export const F32_TYPE = 0;

export const u32 = (value: number): Value => ({ type: 'u32', value });
export const f32 = (value: number): Value => ({ type: 'f32', value });
export const str = (value: string): Value => ({ type: 'str', value });

/** One of the architecture's own keys, such as `block_count`, if it is a single number. */
export function numberOf({ architecture, keys }: Gguf, key: string): number | undefined {
  const value = keys[`${architecture}.${key}`]?.value;
  return typeof value === 'number' ? value : undefined;
}

/** Whether a key is a list with a value for each block. It may leave out those that draft further tokens. */
export function isByBlock(model: Gguf, key: string): boolean {
  const value = model.keys[key]?.value;
  if (typeof value !== 'object' || key.endsWith('_sections')) return false;
  const missing = numberOf(model, 'block_count')! - value.length;
  return missing === 0 || missing === numberOf(model, 'nextn_predict_layers');
}

/** Undefined for a tensor outside the blocks. */
export function blockOf({ name }: Pick<Tensor, 'name'>): number | undefined {
  const match = /^blk\.(\d+)\./.exec(name);
  return match ? Number(match[1]) : undefined;
}

export const isLoaded = ({ stored, values }: Tensor): boolean => Boolean(stored ?? values);

export const totalBytes = (tensors: readonly Tensor[]): number => tensors.reduce((sum, { bytes }) => sum + bytes, 0);
