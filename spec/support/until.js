import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until `condition` gives something truthy, and returns that. Past the deadline it fails, naming `what`. */
export async function until(condition, what, timeoutMs = 15_000) {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = 1; ; pauseMs = Math.min(2 * pauseMs, 20)) {
    const late = performance.now() >= deadline; // Read first, so that a stalled process still gets one more look.
    const value = await condition();
    if (value) return value;
    if (late) throw new Error(`Waited ${timeoutMs} ms for ${what}`);
    await sleep(pauseMs);
  }
}
