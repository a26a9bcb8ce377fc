// The global is a getter, which is slower.
import { performance } from 'node:perf_hooks';

const MAX_RUN_MS = 5;

let sinceMs = 0;
let idleMs = 0;
let pause: Promise<void> | undefined;

function restartClock(): void {
  sinceMs = performance.now();
  idleMs = performance.nodeTiming.idleTime;
}

/**
 * A loop whose every await is already settled never lets its thread read a port or fire a timer. Awaiting this
 * gives the event loop a turn every few milliseconds, and is free in between.
 */
export function yieldIfDue(): Promise<void> | undefined {
  if (pause || performance.now() - sinceMs < MAX_RUN_MS) return pause;
  // A thread that has waited for work meanwhile has had its turn.
  if (performance.nodeTiming.idleTime > idleMs) return void restartClock();
  return (pause = new Promise((resolve) => {
    setImmediate(() => {
      pause = undefined;
      restartClock();
      resolve();
    });
  }));
}

/** What `yieldIfDue` is making this thread's loops wait for, if anything. */
export const pendingPause = (): Promise<void> | undefined => pause;

/** Calls `resolve` now, or after the event loop's next turn if a yield is due. */
export function resolveFairly<T>(resolve: (value: T) => void, value: T): void {
  const turn = yieldIfDue();
  if (turn) void turn.then(() => resolve(value));
  else resolve(value);
}
