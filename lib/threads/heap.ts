import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import type { ResourceLimits } from 'node:worker_threads';

const CHECK_MS = 250;
/**
 * Node 20's default. A worker that reaches its limit gets 16 MB more in which to end, and past those the whole process
 * aborts. With Node 24's default, which is four times this, one collection can move more than that to the old generation.
 */
const YOUNG_GENERATION_MB = 48;

let gc: ((options?: object) => void) | undefined;

/** For a new thread. */
export const heapLimits = (maxHeapMb: number): ResourceLimits => ({
  maxYoungGenerationSizeMb: YOUNG_GENERATION_MB,
  ...(maxHeapMb < Infinity && { maxOldGenerationSizeMb: maxHeapMb }),
});

/** This thread's heap and external memory, garbage included. */
export function heldBytes(): number {
  const heap = getHeapStatistics();
  return heap.used_heap_size + heap.external_memory;
}

/** A full collection of this thread's heap, with no flag from the user. `dropCode` makes V8 compile code again. */
export function collect({ dropCode = false } = {}): void {
  if (!gc) {
    setFlagsFromString('--expose-gc');
    gc = runInNewContext('gc') as () => void;
  }
  if (dropCode) gc({ type: 'major', execution: 'sync', flavor: 'last-resort' });
  gc();
  gc(); // Buffers that the first collection found dead may stay in the statistics until a second.
}

/**
 * Calls back once, when this thread is above `bytes` after a collection. It checks only after the count `work` has
 * changed: otherwise a module that is too large from the start would be replaced again and again.
 */
export function whenHeapAbove(bytes: number, work: () => number, callback: () => void): void {
  if (bytes === Infinity) return;
  let seen = work();
  const timer = setInterval(() => {
    if (work() === seen) return;
    seen = work();
    if (heldBytes() <= bytes) return;
    collect();
    if (heldBytes() <= bytes) return;
    clearInterval(timer);
    callback();
  }, CHECK_MS).unref();
}
