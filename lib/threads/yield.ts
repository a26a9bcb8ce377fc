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
export function breathe(): Promise<void> | undefined {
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

/** The turn that this thread's loops are waiting for, if they are. */
export const pendingPause = (): Promise<void> | undefined => pause;

export function resolveFairly<T>(resolve: (value: T) => void, value: T): void {
  const turn = breathe();
  if (turn) void turn.then(() => resolve(value));
  else resolve(value);
}
