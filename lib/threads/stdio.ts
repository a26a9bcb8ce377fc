import type { Worker } from 'node:worker_threads';

function allowListeners(more: number): void {
  for (const stream of [process.stdout, process.stderr]) {
    const limit = stream.getMaxListeners();
    if (limit > 0) stream.setMaxListeners(limit + more); // 0 is no limit.
  }
}

/**
 * Node pipes each worker's output to the process's, which adds a listener of several events there. With ten threads,
 * the next listener that anybody added would be reported as a leak. So the limit is one higher while `worker` lives.
 */
export function allowStdioPipes(worker: Worker): void {
  allowListeners(1);
  worker.once('exit', () => allowListeners(-1));
}

/**
 * The last thing that a worker does. Terminating it would skip its `exit` listeners, in which loggers write what they
 * hold, and lose the output that the main thread has not asked for yet.
 */
export async function flushOutput(): Promise<void> {
  process.emit('exit', 0);
  process.removeAllListeners('exit');
  const unsent = [process.stdout, process.stderr].filter((stream) => stream.writableLength > 0 && stream.writable);
  await Promise.all(unsent.map((stream) => new Promise((resolve) => stream.write('', resolve))));
}
