import { invalid } from './errors.js';

export interface Deferred<T> {
  readonly promise: Promise<T>;
  readonly resolve: (value: T) => void;
  readonly reject: (error: unknown) => void;
}

export function deferred<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

export const noop = (): void => {};

/** Whether `work` settled in time. It must be a short-lived promise, because each call leaves a reaction on it. */
export function settlesWithin(work: Promise<unknown>, timeoutMs: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = timeoutMs === Infinity ? undefined : setTimeout(resolve, Math.max(0, timeoutMs), false);
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(settled, settled);
  });
}

const watchers = new WeakMap<AbortSignal, Set<() => void>>();

function fire(this: AbortSignal): void {
  const callbacks = watchers.get(this)!;
  watchers.delete(this);
  for (const callback of callbacks) callback();
}

/**
 * Calls back when a signal fires, or in a microtask if it has. Returns the function that stops watching.
 * All watchers share one listener: adding and removing listeners is linear in their number, and Node warns at ten.
 */
export function onAbort(signal: AbortSignal, callback: () => void): () => void {
  if (signal.aborted) {
    let isWatching = true;
    queueMicrotask(() => isWatching && callback());
    return () => void (isWatching = false);
  }
  let callbacks = watchers.get(signal);
  if (!callbacks) {
    watchers.set(signal, (callbacks = new Set()));
    signal.addEventListener('abort', fire, { once: true });
  }
  callbacks.add(callback);
  return () => {
    if (!callbacks.delete(callback) || callbacks.size > 0) return;
    watchers.delete(signal);
    signal.removeEventListener('abort', fire);
  };
}

export function checkSignal(signal: unknown): void {
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalid('signal', 'an AbortSignal', signal);
}
