import type { Session } from 'node:inspector';
import { createRequire } from 'node:module';
import { isMainThread } from 'node:worker_threads';
import { deferred, type Deferred } from '../../async.js';
import { ON_PAUSE } from './cells.js';

/** A notification has a method, and a reply has the id of its request. */
interface Message {
  readonly method?: string;
  readonly id?: number;
  readonly result?: { readonly result?: { readonly value?: unknown } };
}

const [OTHER_ID, PAUSE_ID, QUESTION_ID] = [0, 1, 2];
const QUESTION = { expression: `globalThis[Symbol.for('${ON_PAUSE}')]?.()` };

/**
 * Pauses a worker, even in an endless loop, and has it judge whether it is stuck in JavaScript. If so, it stays paused.
 * This is Node's inspector within the process: no network port is opened.
 */
export class WorkerDebugger {
  readonly #session: Session;
  #workerSession: string | undefined;
  #state: 'running' | 'pausing' | 'paused' | 'resumed' | 'terminated' = 'running';
  #pauseIsUnread = false;
  #answered: Deferred<void> | undefined;

  /** Undefined where Node has no inspector, may not use it, or cannot reach workers from this thread. */
  static attach(threadId: number): WorkerDebugger | undefined {
    try {
      return isMainThread ? new WorkerDebugger(threadId) : undefined;
    } catch {
      return undefined;
    }
  }

  private constructor(threadId: number) {
    const inspector = createRequire(import.meta.url)('node:inspector') as typeof import('node:inspector');
    const session = (this.#session = new inspector.Session());
    session.connect();
    const others: string[] = [];
    session.on('NodeWorker.attachedToWorker', ({ params: { sessionId, workerInfo } }) => {
      if (workerInfo.title.startsWith(`[worker ${threadId}]`)) this.#workerSession = sessionId;
      else others.push(sessionId);
    });
    // Put off, because the inspector may call this in the middle of any other code.
    session.on('NodeWorker.receivedMessageFromWorker', ({ params }) => {
      setImmediate(() => this.#receive(JSON.parse(params.message) as Message));
    });
    // It attaches to every worker before it returns.
    session.post('NodeWorker.enable', { waitForDebuggerOnStart: false });
    session.removeAllListeners('NodeWorker.attachedToWorker');
    for (const sessionId of others) session.post('NodeWorker.detach', { sessionId });
    this.#send('Debugger.enable');
  }

  /** Settles when the worker is not judging. The inspector would swallow a termination that came meanwhile. */
  get answered(): Promise<void> | undefined {
    return this.#answered?.promise;
  }

  /** Call it at intervals. A worker that is in a native call pauses when that returns. */
  pause(): void {
    if (this.#state === 'resumed') {
      this.#state = 'running'; // It gets one whole interval in which to make progress.
    } else if (this.#state !== 'paused' && !this.#pauseIsUnread) {
      // Repeated until it works, because V8 ignores a request that comes before the last pause has quite ended.
      this.#state = 'pausing';
      this.#pauseIsUnread = true;
      this.#send('Debugger.pause', {}, PAUSE_ID);
    }
  }

  /** Call it right after the worker was told to terminate. */
  terminated(): void {
    // After a plain resume it would notice only at its next loop or function, and could call an addon first.
    if (this.#state === 'paused') this.#send('Debugger.stepInto');
    this.#state = 'terminated';
  }

  /** Call it when the worker has exited. */
  close(): void {
    this.#workerSession = undefined;
    this.#session.disconnect();
    this.#answered?.resolve();
  }

  #receive({ method, id, result }: Message): void {
    if (method === 'Debugger.paused') return this.#onPaused();
    if (id === PAUSE_ID) this.#pauseIsUnread = false;
    if (id !== QUESTION_ID) return;
    this.#answered?.resolve();
    this.#answered = undefined;
    if (result?.result?.value === true) return;
    this.#state = 'resumed';
    this.#send('Debugger.resume');
  }

  #onPaused(): void {
    // It has finished its step, or met a `debugger` statement.
    if (this.#state !== 'pausing') return this.#send('Debugger.resume');
    this.#state = 'paused';
    this.#answered = deferred();
    this.#send('Runtime.evaluate', QUESTION, QUESTION_ID);
  }

  #send(method: string, params = {}, id = OTHER_ID): void {
    const sessionId = this.#workerSession;
    if (sessionId === undefined) return;
    this.#session.post('NodeWorker.sendMessageToWorker', {
      sessionId,
      message: JSON.stringify({ id, method, params }),
    });
  }
}
