const MAX_RUN_MS = 5;

let sinceMs = 0;
let pause: Promise<void> | undefined;

/**
 * A loop whose every await is already settled never lets its thread read a port or fire a timer. Awaiting this
 * gives the event loop a turn every few milliseconds, and is free in between.
 */
export function breathe(): Promise<void> | undefined {
  if (pause || performance.now() - sinceMs < MAX_RUN_MS) return pause;
  return (pause = new Promise((resolve) => {
    setImmediate(() => {
      pause = undefined;
      sinceMs = performance.now();
      resolve();
    });
  }));
}

export function resolveFairly<T>(resolve: (value: T) => void, value: T): void {
  const turn = breathe();
  if (turn) void turn.then(() => resolve(value));
  else resolve(value);
}
