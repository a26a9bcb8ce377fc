import { checkSignal } from '../async.js';
import { invalid, SepalError } from '../errors.js';
import { type Checkpoint, type FetchOptions, WEIGHT_TYPES, type WeightType } from './types.js';

export const DEVICES = ['auto', 'cpu', 'gpu'] as const;

export type DeviceChoice = (typeof DEVICES)[number];

/** The device that was chosen. */
export interface DeviceInfo {
  readonly kind: 'cpu' | 'gpu';
  /** ggml's, such as `CPU` or `CUDA0, CUDA1`. */
  readonly name: string;
  readonly description: string;
  /** Why `auto` took the CPU, on a machine that has a GPU. */
  readonly whyNotGpu?: string;
}

export const showDevice = ({ kind, name, description, whyNotGpu }: DeviceInfo): string =>
  `the ${kind.toUpperCase()} (${kind === 'cpu' ? '' : `${name}, `}${description.trim()})` +
  (whyNotGpu ? `, and not on the GPU (${whyNotGpu})` : '');

/** `auto` is one for each performance core that other programs leave free, from moment to moment. */
export type Threads = number | 'auto';

export interface LoadOptions extends FetchOptions {
  /** For safetensors, `q8_0` by default. A GGUF has its own, and takes none. */
  readonly weights?: WeightType | undefined;
  readonly threads: Threads;
  /** `auto` by default. */
  readonly device?: DeviceChoice | undefined;
}

/** ggml's own limit. */
const MAX_THREADS = 512;

export function checkInteger(name: string, value: unknown, min: number, max: number): void {
  if (Number.isInteger(value) && (value as number) >= min && (value as number) <= max) return;
  throw invalid(name, `an integer from ${min} to ${max}`, value);
}

export function checkLoadOptions({ weights, threads, device = 'auto', signal }: LoadOptions): void {
  if (weights !== undefined && !WEIGHT_TYPES.includes(weights))
    throw invalid('weights', `one of ${WEIGHT_TYPES.join(', ')}`, weights);
  if (!DEVICES.includes(device)) throw invalid('device', `one of ${DEVICES.join(', ')}`, device);
  if (threads !== 'auto') checkInteger('threads', threads, 1, MAX_THREADS);
  checkSignal(signal);
}

export function checkWeights({ name, gguf }: Checkpoint, weights: WeightType | undefined): void {
  if (!gguf || weights === undefined) return;
  const advice = 'Leave it out, and choose the file of the quantisation that you want, as in OWNER/REPO:Q4_K_M';
  throw new SepalError('INVALID_ARGUMENT', `${name} is a GGUF, so --weights cannot change it. ${advice}`);
}

/** Has each report of a download tell what its weights will take in memory. */
export const fetchOptions = ({ onProgress, signal }: LoadOptions, memoryBytes: number): FetchOptions => ({
  onProgress: onProgress && ((progress): void => onProgress({ ...progress, memoryBytes })),
  signal,
});

export const abortedError = (what: string, signal: AbortSignal): SepalError =>
  new SepalError('FETCH_ABORTED', `${what} was aborted`, { cause: signal.reason });
