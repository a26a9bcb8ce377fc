import { createRequire } from 'node:module';
import type { Piscina } from 'piscina';
import { noop } from '../async.js';
import { ownFile } from '../own-file.js';
import { heapLimits } from './heap.js';

/** Node 20 and 24 can abort the process when a thread is terminated in an import, so a start gets this long to end. */
export const START_GRACE_MS = 2_000;

/** A pool of one thread, which starts with the first task. Each task names its module in `entry`; see `boot.cts`. */
export function createPiscina(maxHeapMb = Infinity): Piscina {
  // An import would crash an ESM bundle as it loads, before `ownFile` could say what is wrong.
  const { Piscina } = createRequire(import.meta.url)('piscina') as typeof import('piscina');
  const piscina = new Piscina({
    filename: ownFile('threads/boot.cjs').href,
    minThreads: 0, // Otherwise piscina would start a thread of its own, with no task, when this one dies.
    maxThreads: 1,
    idleTimeout: Infinity,
    atomics: 'disabled',
    recordTiming: false,
    resourceLimits: heapLimits(maxHeapMb),
  });
  piscina.on('error', noop); // The owner hears of it from the worker, or from the task.
  return piscina;
}
