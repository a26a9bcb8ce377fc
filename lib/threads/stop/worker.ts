// The worker's side of a stop: it knows when it may be inside an addon, and finds a moment at which it is not.
import { MessagePort } from 'node:worker_threads';
import { noop } from '../../async.js';
import { Cell, createCells, ON_PAUSE, State } from './cells.js';
import { isInPlainJavaScript } from './stack.js';

const TURN_MS = 10;
/** An addon may keep the event loop alive for ever, so work that no known call awaits gets only this long. */
const MAX_UNKNOWN_WORK_MS = 30_000;

/** On a thread that Sepal did not start, nobody else sees these. */
let cells = createCells();
let hasAddon = false;
let isGuarded = false;
let userCalls = 0;
let controlCalls = 0;
/** `TURNS` at the last pause, if that found plain JavaScript. */
let stuckAtTurn: number | undefined;

const isAsked = (): boolean => Atomics.load(cells, Cell.ASKED) === 1;
const isIdle = (): boolean => userCalls + controlCalls === 0;

function markSafe(): void {
  Atomics.compareExchange(cells, Cell.STATE, State.MAY_BE_NATIVE, State.SAFE);
  if (isAsked()) Atomics.notify(cells, Cell.STATE);
}

function markNative(): void {
  if (Atomics.compareExchange(cells, Cell.STATE, State.SAFE, State.MAY_BE_NATIVE) === State.TERMINATING) {
    waitForTermination();
  }
}

export function waitForTermination(): never {
  markSafe();
  const never = new Int32Array(new SharedArrayBuffer(4));
  for (;;) Atomics.wait(never, 0, 0);
}

/** Closes every port, as a death would, and lets no other handle keep the event loop alive. */
function releaseHandles(): void {
  for (const handle of (process as unknown as { _getActiveHandles(): { unref?(): void }[] })._getActiveHandles()) {
    if (handle instanceof MessagePort) handle.removeAllListeners().close();
    else handle.unref?.();
  }
}

/** An addon's asynchronous work keeps the event loop alive, so a loop that runs empty proves that there is none. */
function windDown(): void {
  const deadlineMs = performance.now() + MAX_UNKNOWN_WORK_MS;
  const turn = (): void => {
    Atomics.add(cells, Cell.TURNS, 1);
    releaseHandles();
    // With a timer the loop may never run empty, and then the count of calls is all that there is to go by.
    const hasTimer = process.getActiveResourcesInfo().includes('Timeout');
    if (isIdle() && (hasTimer || performance.now() > deadlineMs)) waitForTermination();
  };
  process.on('uncaughtException', noop); // It would end the thread too early.
  process.prependListener('beforeExit', waitForTermination);
  setInterval(turn, TURN_MS).unref();
  turn();
}

/** Whether the thread is stuck in JavaScript: two pauses in a row found it there, and its event loop did not turn. */
function onPause(): boolean {
  const turn = Atomics.load(cells, Cell.TURNS);
  // Of two calls, one may be stuck while the other awaits an addon.
  const isPlain = userCalls <= 1 && isInPlainJavaScript();
  const isStuck = isPlain && stuckAtTurn === turn;
  stuckAtTurn = isPlain ? turn : undefined;
  if (isStuck) markSafe();
  return isStuck;
}

function noteAddon(): void {
  markNative();
  hasAddon = true;
  Object.defineProperty(globalThis, Symbol.for(ON_PAUSE), { value: onPause });
  void Promise.resolve(Atomics.waitAsync(cells, Cell.ASKED, 0).value).then(windDown);
}

/** Call it before the user's module is loaded. Every addon is loaded through `process.dlopen`. */
export function watchAddons(shared: Int32Array): void {
  cells = shared;
  const dlopen = process.dlopen.bind(process);
  process.dlopen = (...args): void => {
    if (!hasAddon && !isGuarded) noteAddon();
    dlopen(...args);
  };
}

/** For an addon that is loaded and called only between these two. At other times the thread is terminated at once. */
export function enterGuardedCode(): void {
  markNative();
  isGuarded = true;
}

export function leaveGuardedCode(): void {
  isGuarded = false;
  if (!hasAddon) markSafe();
}

function stopIfAsked(): void {
  if (hasAddon && isIdle() && isAsked()) waitForTermination();
}

const endUserCall = (): void => void userCalls--;

/**
 * Runs a function of the user's module. Until it returns, or its promise settles, the thread may be inside an addon.
 * On a thread that is being stopped, it may never return.
 */
export function userCall<Result>(work: () => Result): Result {
  stopIfAsked();
  userCalls++;
  let result: Result | undefined;
  try {
    return (result = work());
  } finally {
    if (result instanceof Promise) result.then(endUserCall, endUserCall);
    else endUserCall();
    stopIfAsked();
  }
}

/** As `userCall`, for the thread's start and the main thread's calls. These may be waiting for a `userCall`. */
export async function controlCall(work: () => unknown): Promise<unknown> {
  controlCalls++;
  try {
    return await work();
  } finally {
    controlCalls--;
  }
}
