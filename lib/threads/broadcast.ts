import type { SepalError } from '../errors.js';
import { type PackedError, packError, unpackError } from './clone.js';
import { toParcel } from './sendable.js';
import type { Thread, ThreadInfo } from './thread.js';

/** What one thread's `onBroadcast` returned. If that cannot be cloned, `error` says why. */
export interface BroadcastAnswer<Value = unknown> extends ThreadInfo {
  readonly value: Value;
  readonly error?: SepalError;
}

export type PackedAnswer = { value: unknown } | { error: PackedError };

/** An answer that cannot be cloned fails no broadcast: a short function often returns what it did not mean to. */
export function packAnswer(answer: unknown): PackedAnswer {
  try {
    return { value: toParcel('The answer of onBroadcast', answer).value };
  } catch (error) {
    return { error: packError(error as SepalError) };
  }
}

type Listener = Thread<{ broadcast(value: unknown): Promise<PackedAnswer> }>;

/** A thread that goes down first has no answer, and that is no failure. */
export async function broadcastTo(threads: readonly Listener[], value: unknown): Promise<BroadcastAnswer[]> {
  const ask = async (thread: Listener): Promise<BroadcastAnswer[]> => {
    try {
      await thread.ready;
      const answer = await thread.control.broadcast(value);
      return [
        { ...thread.info, ...('error' in answer ? { value: undefined, error: unpackError(answer.error) } : answer) },
      ];
    } catch (error) {
      if (thread.isDown) return [];
      throw error;
    }
  };
  const results = await Promise.allSettled(threads.map(ask));
  return results.flatMap((result) => {
    if (result.status === 'rejected') throw result.reason;
    return result.value;
  });
}
