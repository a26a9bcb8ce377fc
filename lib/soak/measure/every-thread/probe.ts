// What the harness runs on a pool's threads, through `Thread.probe`.
import thread from '../probe/thread.cjs';

export const { listen, stopListening, read, snapshot } = thread;

/** Never returns. */
export function freeze(): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}
