// The main thread's list of the worker threads that have the probe, and its calls to them. V8's inspector could reach
// them with no help from inside, but it crashes the process if a worker ends at the wrong moment.
import type { FromWorker, Reply, ToWorker, WorkerInfo } from './types.js';
import channel = require('./channel.cjs');

const ENDED = 'the thread has ended';

const workers = new Map<number, WorkerInfo>();
const pending = new Map<number, { threadId: number; settle: (reply: Omit<Reply, 'id'>) => void }>();
let lastId = 0;
let receiveNow: (() => void) | undefined;

/** A worker's own workers end with it. */
function forget(threadId: number): void {
  workers.delete(threadId);
  for (const call of pending.values()) if (call.threadId === threadId) call.settle({ error: ENDED });
  for (const worker of workers.values()) if (worker.parentId === threadId) forget(worker.threadId);
}

/** Call it before any worker starts. */
function listen(): void {
  receiveNow ??= channel.receive<FromWorker>((message) => {
    if ('started' in message) workers.set(message.started.threadId, message.started);
    else if ('ended' in message) forget(message.ended);
    else pending.get(message.id)?.settle(message);
  });
}

function list(): WorkerInfo[] {
  receiveNow?.();
  return [...workers.values()].sort((a, b) => a.threadId - b.threadId);
}

/** Takes a snapshot, or else a reading. */
async function call<T>(threadId: number, snapshot?: ToWorker['snapshot']): Promise<T> {
  if (!workers.has(threadId)) throw new Error(ENDED);
  const id = ++lastId;
  const { value, error } = await new Promise<Omit<Reply, 'id'>>((settle) => {
    pending.set(id, { threadId, settle });
    channel.send(threadId, { id, snapshot });
  });
  pending.delete(id);
  if (error !== undefined) throw new Error(error);
  return value as T;
}

export = { listen, list, call };
