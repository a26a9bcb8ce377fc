import type { MessagePort } from 'node:worker_threads';
import { type Endpoint, expose } from 'comlink';
import { type ErrorCode, toSepalError } from '../errors.js';
import { packError } from './clone.js';
import { type Answer, anyMethods, type ThreadApi } from './control.js';
import { die, reportUncaughtErrors, unreadable } from './fatal.js';
import type { LinkEnd } from './link.js';
import { controlCall, watchAddons } from './stop/worker.js';

export { userCall } from './stop/worker.js';

/** The one piscina task of a thread. */
export interface ThreadTask<Data> {
  readonly entry: string;
  readonly data: Data;
  readonly link: LinkEnd;
  readonly control: MessagePort;
  /** A counter that the thread raises every `pulseMs`, to show that it is not frozen. */
  readonly pulse: Int32Array;
  readonly pulseMs: number;
  /** 1 once `start` has settled. It is shared memory, because a thread that is down has no control port. */
  readonly started: Int32Array;
  readonly stopCells: Int32Array;
}

type Methods = Record<string, (...args: unknown[]) => unknown>;

let pulse: Int32Array = new Int32Array(1);

/** Tells the main thread that this one is not frozen. A timer does it too, but busy microtasks starve timers. */
export function markAlive(): void {
  pulse[0]!++;
}

export async function callExport(url: string, name: string, args: unknown[]): Promise<unknown> {
  return ((await import(url)) as Methods)[name]!(...args);
}

/** Never rejects. `code` is for a thrown value that is not a SepalError. */
export async function answer(work: () => unknown, code: ErrorCode = 'HOOK_FAILED'): Promise<Answer> {
  try {
    return { value: await controlCall(work) };
  } catch (error) {
    return { error: packError(toSepalError(error, code)) };
  }
}

/**
 * Makes the default export of a thread's entry file. `start` owns the link to the main thread, and returns the
 * object whose methods the main thread may call. The thread is ready when it resolves.
 */
export function serveThread<Data>(
  start: (data: Data, link: LinkEnd) => object | Promise<object>,
): (task: ThreadTask<Data>) => Promise<never> {
  return (task) => {
    reportUncaughtErrors();
    watchAddons(task.stopCells);
    task.control.on('messageerror', (error) => die(unreadable(error)));
    pulse = task.pulse;
    if (task.pulseMs !== Infinity) setInterval(markAlive, task.pulseMs).unref();
    let control: Methods;
    const api: ThreadApi = {
      start: () =>
        answer(async () => void (control = (await start(task.data, task.link)) as Methods)).finally(() => {
          Atomics.store(task.started, 0, 1);
          Atomics.notify(task.started, 0);
        }),
      control: anyMethods(
        (name) =>
          (...args) =>
            answer(() => control[name]!(...args)),
      ),
      probe: (url, name, args) => answer(() => callExport(url, name, args)),
    };
    expose(api, task.control as unknown as Endpoint);
    // Piscina terminates a thread whose task has settled. Only the main thread may choose that moment.
    return new Promise<never>(() => {});
  };
}
