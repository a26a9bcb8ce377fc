// The main thread of a processor's child process. It runs none of the user's code, so it hears a cancellation, and
// the parent's end, whatever the module is doing.
import { Worker } from 'node:worker_threads';
import { noop } from '../../async.js';
import { ownFile } from '../../own-file.js';
import { packThrown } from '../../threads/clone.js';
import { heapLimits } from '../../threads/heap.js';
import { cancelSlot, createTable, giveRoom, Phase } from '../memory/table.js';
import type { FromChild, ToChild, ToWorker } from './protocol.js';

/** `process.exit` would wait for a worker that is inside a native call. */
const end = (): void => void process.kill(process.pid, 'SIGKILL');
const die = (thrown: unknown): void =>
  void process.send!({ kind: 'died', thrown: packThrown(thrown) } satisfies FromChild, end);

process.on('disconnect', end);
if (!process.connected) end();
// A terminal sends it to the parent too, which may want to finish its tasks first.
process.on('SIGINT', noop);

process.once('message', ({ slots, maxHeapMb }: Extract<ToChild, { kind: 'start' }>) => {
  const table = createTable(slots, 1);
  const resourceLimits = heapLimits(maxHeapMb);
  const worker = new Worker(ownFile('compute/child/worker.js'), { workerData: table, resourceLimits });
  const pass = (message: ToWorker): void => worker.postMessage(message);
  worker.on('message', (message: FromChild) => process.send!(message, noop));
  worker.on('error', die).on('exit', (code) => die(new Error(`it exited with code ${code}`)));

  process.on('message', (message: Exclude<ToChild, { kind: 'start' }>) => {
    if (message.kind === 'control') return pass(message);
    if (message.kind === 'clear') {
      for (const slot of message.slots) {
        table.unreadParts[slot] = table.unreadBytes[slot] = 0;
        Atomics.store(table.state, slot, Phase.RUNNING);
      }
      return;
    }
    if (message.kind === 'cancel') cancelSlot(table, message.slot);
    else giveRoom(table, message.slot, message.parts, message.bytes);
    pass({ kind: 'changed', slot: message.slot });
  });
});
