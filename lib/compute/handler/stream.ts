import { noop } from '../../async.js';
import { AsyncQueue } from '../../async-queue.js';
import { isFull } from '../memory/table.js';
import type { TaskClient } from './client.js';
import type { OnPart, Task } from './task.js';

/** Submits a task, yields its parts, and returns its output. Leaving the loop cancels it. */
export async function* readStream<T>(client: TaskClient, submit: (onPart: OnPart) => Task): AsyncGenerator<T, unknown> {
  // The processor sends no more than the window holds.
  const parts = new AsyncQueue<{ part: T; bytes: number }>();
  const task = submit((part, bytes) => parts.add({ part: part as T, bytes }));
  const result = task.result.promise;
  void result.catch(noop).then(() => parts.end());
  let [readParts, readBytes] = [0, 0];
  try {
    for (let next; !(next = await parts.next()).done;) {
      const { part, bytes } = next.value;
      // A cancelled stream throws at once. One that had completed is read to its end.
      if (task.options.signal?.aborted || task.session.endReason) await result;
      // Room goes back half a window at a time, which saves messages.
      else if (!task.hasOutcome && isFull(client.window, 2 * ++readParts, 2 * (readBytes += bytes))) {
        client.makeRoom(task, readParts, readBytes);
        readParts = readBytes = 0;
      }
      yield part;
    }
    return await result;
  } finally {
    client.cancel(task);
  }
}
