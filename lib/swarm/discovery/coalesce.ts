import { noop } from '../../async.js';

/**
 * Runs `work` one at a time. Each caller gets a run that starts after its call, and all who wait share that run.
 * So a result is never older than the call, and never overtakes a newer one.
 */
export function coalesce<T>(work: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  return () => {
    if (next) return next;
    next = running.then(() => {
      next = undefined;
      return work();
    });
    running = next.then(noop, noop);
    return next;
  };
}
