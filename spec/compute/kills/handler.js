// Each session runs the tasks that its metadata lists, checks their outputs, and replies with how each one ended.
import assert from 'node:assert/strict';
import { threadId } from 'node:worker_threads';
import { mayExit, nameThread } from '../../support/fixtures/exit.js';
import { hasProfile, partOf, taskName } from './ledger.js';

export { onBroadcast } from '../../support/fixtures/exit.js';

let ledger;

export function setup(data, { index }) {
  ledger = data;
  nameThread('handler', index);
  Atomics.store(ledger.handlerThreads, index, threadId);
}

/** Returns the task's output, or nothing if it left the loop early. */
async function readStream(stream, expectedParts, leave) {
  const iterator = stream[Symbol.asyncIterator]();
  for (let count = 0; ; count++) {
    const { done, value } = await iterator.next();
    mayExit();
    if (done) {
      assert.equal(count, expectedParts.length);
      return value;
    }
    assert.equal(value, expectedParts[count]);
    if (leave) return void (await iterator.return());
  }
}

async function runTask(session, { kind, slices, busyMs, priority, abortAfterMs }, completedBefore) {
  const serial = Atomics.add(ledger.taskCount, 0, 1);
  Atomics.store(ledger.submitter, serial, threadId);
  const abort = new AbortController();
  const timer = kind === 'aborted' ? setTimeout(() => abort.abort(), abortAfterMs) : undefined;
  const input = { serial, slices, busyMs };
  const options = {
    priority,
    cost: slices,
    id: kind === 'named' ? taskName(serial) : undefined,
    signal: timer && abort.signal,
    onProfile: hasProfile(serial) ? () => Atomics.add(ledger.profiles, serial, 1) : undefined,
  };
  const parts = Array.from({ length: slices }, (_, slice) => partOf(serial, slice));
  try {
    const pending = kind.endsWith('stream')
      ? readStream(session.stream(input, options), parts, kind === 'left stream')
      : session.run(input, options);
    mayExit();
    const output = await pending;
    if (kind === 'left stream') return 'left';
    assert.deepEqual(output.parts, parts);
    if (session.metadata.stateful) assert.ok(output.tasksSeen > completedBefore, 'the session lost its state');
    return 'completed';
  } finally {
    clearTimeout(timer);
    Atomics.store(ledger.settled, serial, 1);
    mayExit();
  }
}

export default async function* (session) {
  const { reserveBytes, groups } = session.metadata;
  const outcomeOf = (error) => (error instanceof assert.AssertionError ? error.message : error.code);
  const outcomes = [];
  if (reserveBytes > 0) {
    const outcome = await session.reserve(reserveBytes, { timeoutMs: 20 }).then(() => 'reserved', outcomeOf);
    outcomes.push({ kind: 'reservation', outcome });
  }
  for (const group of groups) {
    if (session.signal.aborted) return;
    const completed = outcomes.filter(({ outcome }) => outcome === 'completed').length;
    const run = async (task) => ({
      kind: task.kind,
      outcome: await runTask(session, task, completed).catch(outcomeOf),
    });
    outcomes.push(...(await Promise.all(group.map(run))));
  }
  yield JSON.stringify(outcomes);
}
