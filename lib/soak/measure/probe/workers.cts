// Reaches this process's worker threads through V8's inspector, within the process: no port is opened. That finds
// every worker, whatever its options, and interrupts one that is busy or waits in `Atomics.wait`, as Piscina's do.
import type { WorkerInfo } from './types.js';
import inspector = require('node:inspector');
import thread = require('./thread.cjs');

interface Evaluation {
  result?: { result: { value: unknown; description?: string }; exceptionDetails?: unknown };
  error?: { message: string };
}

const IN_WORKER = JSON.stringify(require.resolve('./in-worker.cjs'));
const LOAD = `process.getBuiltinModule('node:module').createRequire(${IN_WORKER})(${IN_WORKER})`;

/** Open only while it is needed, because V8 keeps what is logged while an inspector is connected. */
let session: inspector.Session | undefined;
let users = 0;
let lastId = 0;
/** Threads between their two snapshots. Closing the session would clear the ids that match objects across them. */
const snapshotted = new Set<number>();
/** By the inspector's session id. */
const workers = new Map<string, WorkerInfo>();
const pending = new Map<number, { sessionId: string; settle: (evaluation: Evaluation) => void }>();

function open(): inspector.Session {
  const opened = new inspector.Session();
  opened.connect();
  opened.on('NodeWorker.attachedToWorker', ({ params: { sessionId, workerInfo } }) => {
    const { title, url } = workerInfo;
    // Node runs module hooks, such as tsx's, on a thread of its own.
    if (!url.startsWith('node:')) workers.set(sessionId, { threadId: Number(/\d+/.exec(title)), url });
  });
  opened.on('NodeWorker.detachedFromWorker', ({ params: { sessionId } }) => {
    workers.delete(sessionId);
    for (const call of pending.values()) if (call.sessionId === sessionId) call.settle({});
  });
  opened.on('NodeWorker.receivedMessageFromWorker', ({ params }) => {
    const message = JSON.parse(params.message) as Evaluation & { id: number };
    pending.get(message.id)?.settle(message);
  });
  opened.post('NodeWorker.enable', { waitForDebuggerOnStart: false }); // Announces the running workers before it returns.
  return opened;
}

async function connected<T>(work: (session: inspector.Session) => T | Promise<T>): Promise<T> {
  const current = (session ??= open());
  users++;
  try {
    return await work(current);
  } finally {
    // An answer arrives inside the inspector's own callback, where the session must not be destroyed.
    await new Promise((resolve) => setImmediate(resolve));
    users--;
    closeIfUnused();
  }
}

function closeIfUnused(): void {
  session?.post('Runtime.discardConsoleEntries');
  if (users > 0 || snapshotted.size > 0) return;
  session?.disconnect();
  session = undefined;
  workers.clear();
}

const list = (): Promise<WorkerInfo[]> =>
  connected(() => [...workers.values()].sort((a, b) => a.threadId - b.threadId));

/** Calls a function of in-worker.cts. */
function call<T>(threadId: number, name: 'read' | 'snapshot', ...args: unknown[]): Promise<T> {
  return connected(async (current) => {
    const [sessionId] = [...workers].find(([, worker]) => worker.threadId === threadId) ?? [];
    if (sessionId === undefined) throw new Error('the thread has ended');
    const send = (message: object): void =>
      current.post('NodeWorker.sendMessageToWorker', { sessionId, message: JSON.stringify(message) });
    const id = ++lastId;
    const { result, error } = await new Promise<Evaluation>((settle) => {
      pending.set(id, { sessionId, settle });
      send({ id: 0, method: 'Runtime.discardConsoleEntries' });
      const expression = `${LOAD}.${name}(...${JSON.stringify(args)})`;
      send({ id, method: 'Runtime.evaluate', params: { expression, returnByValue: true } });
    });
    pending.delete(id);
    if (!result) throw new Error(error?.message ?? 'the thread has ended');
    if (result.exceptionDetails) throw new Error(result.result.description);
    return result.result.value as T;
  });
}

/** Of a worker, or of the main thread. */
function snapshot(threadId: number, path: string, isLast: boolean): Promise<void> {
  return connected(async (current) => {
    if (isLast) snapshotted.delete(threadId);
    else snapshotted.add(threadId);
    if (threadId !== 0) return call(threadId, 'snapshot', path, isLast);
    current.post('Runtime.discardConsoleEntries');
    return thread.snapshot(path, isLast);
  });
}

/** No second snapshot will come. */
function release(): void {
  snapshotted.clear();
  closeIfUnused();
}

export = { list, call, snapshot, release };
