import { parentPort } from 'node:worker_threads';
import { messageOf } from '../errors.js';
import { type Packed, packThrown } from './clone.js';

/** Why a thread is about to exit. Node delivers a worker's messages before its `exit` event. */
export interface LastWords {
  readonly sepalLastWords: Packed;
}

let supervised = false;

export const unreadable = (cause: unknown): Error =>
  new Error(`a message between threads was lost: ${messageOf(cause)}`, { cause });

/** Ends this thread, and tells the main thread why. It returns only on a thread that Sepal did not start. */
export function die(thrown: unknown): void {
  if (!supervised) return;
  try {
    parentPort!.postMessage({ sepalLastWords: packThrown(thrown) } satisfies LastWords);
    process.exit(1);
  } finally {
    process.exit(1); // An `exit` listener threw. They do not run twice.
  }
}

/**
 * Node would send an uncaught error itself, and if the main thread cannot read it, that ends the process.
 * A listener is not enough: it would not see what another listener throws, and a module could remove it.
 */
export function reportUncaughtErrors(): void {
  supervised = true;
  const emit = process.emit.bind(process) as (event: string, ...args: unknown[]) => boolean;
  const guarded = (event: string, ...args: unknown[]): boolean => {
    if (event !== 'uncaughtException' && event !== 'uncaughtExceptionMonitor') return emit(event, ...args);
    try {
      const heard = emit(event, ...args);
      if (!heard && event === 'uncaughtException') die(args[0]);
      return heard;
    } catch (thrown) {
      die(thrown);
      return false;
    }
  };
  process.emit = guarded as typeof process.emit;
}
