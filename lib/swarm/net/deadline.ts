import type { Connection, Stream } from '@libp2p/interface';
import { noop } from '../../async.js';
import { msSinceBacklog, TICK_MS } from './traffic.js';

/** Finds the connection or stream that a message uses. It is called only at the deadline, so the dial can come later. */
export type Carrier = () => Connection | Stream | undefined;

/**
 * A time limit for a peer. It starts anew whenever the connection is backed up, because the message or its answer may
 * then be in the queue. Returns the function that cancels it.
 */
export function startDeadline(timeoutMs: number, carrier: Carrier, expire: () => void): () => void {
  if (timeoutMs === Infinity) return noop;
  const check = (): void => {
    const leftMs = timeoutMs - msSinceBacklog(carrier());
    if (leftMs > 0) timer = setTimeout(check, Math.max(leftMs, TICK_MS));
    else expire();
  };
  let timer = setTimeout(check, timeoutMs);
  return () => clearTimeout(timer);
}

/** `settlesWithin`, by such a deadline. */
export function settlesInTime(work: Promise<unknown>, timeoutMs: number, carrier: Carrier): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = startDeadline(timeoutMs, carrier, () => resolve(false));
    const settled = (): void => {
      cancel();
      resolve(true);
    };
    work.then(settled, settled);
  });
}
