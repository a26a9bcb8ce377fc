// Answers the main thread's probe, on a worker thread.
import type { ToWorker, WorkerStart } from './types.js';
import threads = require('node:worker_threads');
import channel = require('./channel.cjs');
import thread = require('./thread.cjs');
import traffic = require('./traffic.cjs');

const WAIT_SLICE_MS = 50;

function answer({ id, snapshot }: ToWorker): void {
  try {
    const value = snapshot ? thread.snapshot(snapshot.path, snapshot.isLast) : [thread.readNow(), traffic.take()];
    channel.send(0, { id, value });
  } catch (error) {
    channel.send(0, { id, error: (error as Error).message });
  }
}

/** An idle worker of Piscina sits in `Atomics.wait`, where its event loop never turns. So a wait looks up at times. */
function answerDuringWaits(answerNow: () => void): void {
  const wait = Atomics.wait.bind(Atomics);
  Atomics.wait = ((array: Int32Array, index: number, value: number, timeoutMs?: number) => {
    const untilMs = performance.now() + (Number.isNaN(Number(timeoutMs)) ? Infinity : Number(timeoutMs));
    for (let isFirst = true; ; isFirst = false) {
      answerNow();
      const leftMs = untilMs - performance.now();
      const result = wait(array, index, value, Math.min(leftMs, WAIT_SLICE_MS));
      // A change between two slices is the wake-up that an unbroken wait would have had.
      if (result === 'not-equal') return isFirst ? result : 'ok';
      if (result === 'ok' || leftMs <= WAIT_SLICE_MS) return result;
    }
  }) as typeof Atomics.wait;
}

function serve({ url, parentId }: WorkerStart): void {
  thread.listen();
  traffic.listen();
  answerDuringWaits(channel.receive(answer));
  channel.send(0, { started: { threadId: threads.threadId, parentId, url } });
}

export = { serve };
