// What workers.cts calls inside a worker thread. The call interrupts the thread, so nothing here may wait.
import type { ThreadReading, Traffic } from './types.js';
import thread = require('./thread.cjs');
import traffic = require('./traffic.cjs');

thread.listen();
traffic.listen();

export = {
  read: (): [ThreadReading, Traffic] => [thread.readNow(), traffic.take()],
  snapshot: thread.snapshot,
};
