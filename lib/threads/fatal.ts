import { parentPort } from 'node:worker_threads';
import { messageOf } from '../errors.js';
import { type Packed, packThrown } from './clone.js';

/** Why a thread is about to exit. Node delivers a worker's messages before its `exit` event. */
export interface ExitMessage {
  readonly sepalExitCause: Packed;
  /** Follows the cause in the error's message. */
  readonly note: string;
}

let supervised = false;
let onUncaught: (thrown: unknown) => void = die;

export const unreadable = (cause: unknown): Error =>
  new Error(`a message between threads was lost: ${messageOf(cause)}`, { cause });

/** Ends this thread, and tells the main thread why. On a thread that Sepal did not start, it does nothing. */
export function die(thrown: unknown, note = ''): void {
  if (!supervised) return;
  try {
    parentPort!.postMessage({ sepalExitCause: packThrown(thrown), note } satisfies ExitMessage);
    process.exit(1);
  } finally {
    process.exit(1); // Reached only if an `exit` listener threw. Listeners do not run a second time.
  }
}

/** From here on, an uncaught error that the user's module does not listen for goes to `handle`, and not to `die`. */
export function handleUncaughtErrors(handle: (thrown: unknown) => void): void {
  onUncaught = handle;
}

/**
 * Reports uncaught errors through `die`. Node's own report ends the process if the main thread cannot deserialise it.
 * This wraps `process.emit`, because a listener would not see what another listener throws, and a module could remove it.
 */
export function reportUncaughtErrors(): void {
  supervised = true;
  const emit = process.emit.bind(process) as (event: string, ...args: unknown[]) => boolean;
  const emitOrDie = (event: string, ...args: unknown[]): boolean => {
    if (event !== 'uncaughtException' && event !== 'uncaughtExceptionMonitor') return emit(event, ...args);
    try {
      const hadListener = emit(event, ...args);
      if (hadListener || event !== 'uncaughtException') return hadListener;
      onUncaught(args[0]);
      return true;
    } catch (thrown) {
      die(thrown);
      return false;
    }
  };
  process.emit = emitOrDie as typeof process.emit;
}
