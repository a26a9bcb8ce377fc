import { noop, settlesWithin } from '../../async.js';
import type { ErrorCode } from '../../errors.js';
import type { PushOutcome } from '../mesh/events.js';
import type { Processors } from '../../compute/main/processors.js';
import type { SchedulerStats } from '../../compute/types.js';
import type { HandlerGauges } from '../handler/thread.js';
import type { HandlerProxy } from './handler-proxy.js';
import type { Handlers } from './handlers.js';
import type { SessionGauges, Sessions } from './sessions.js';
import type { Pushes } from './pushes.js';

/** What is held now, summed over all threads. Every one is zero in a pool at rest with no session. */
export type Gauges = SessionGauges &
  HandlerGauges & {
    /** Opens and steps on their way to a handler. */
    stepLinkEntries: number;
    stepLinkBytes: number;
    /** Handlers that were too busy to report. Their share is missing from the other gauges. */
    silentHandlers: number;
  };

export interface PoolStats {
  gauges: Gauges;
  sessions: { opened: number; ended: { [Code in ErrorCode]?: number } };
  /** Steps queued by `send` and by `push`, and sends that were dropped because their id had been seen. */
  steps: { sent: number; pushed: number; duplicates: number };
  /** `sent` is the sum of `outcomes`, `invalid` and `pending`. These counts survive a thread's death. */
  pushes: {
    sent: number;
    outcomes: Record<PushOutcome, number>;
    invalid: number;
    pending: number;
    /** Those that went from one handler thread to another. */
    crossedMesh: number;
  };
  /** One for each running thread, so an index appears twice while one is drained beside its replacement. */
  handlers: { index: number; sessions: number; gauges: HandlerGauges | undefined }[];
  /** Threads that were replaced for passing `recycleAboveBytes` or `maxZombies`. */
  recycledHandlers: number;
  /** How often a session has moved to another thread. */
  moves: number;
  scheduler: SchedulerStats | undefined;
}

const ANSWER_TIMEOUT_MS = 2000;

const NO_GAUGES: HandlerGauges = {
  ownedSessions: 0,
  rememberedStepIds: 0,
  keptReplies: 0,
  keptReplyBytes: 0,
  movingSessions: 0,
  lingering: 0,
  zombies: 0,
  replyLinkEntries: 0,
  replyLinkBytes: 0,
  knownClaims: 0,
  unsentAnnouncements: 0,
  heldPushes: 0,
  heldPushBytes: 0,
  delayedPushes: 0,
  delayedPushBytes: 0,
  unansweredPushes: 0,
  unansweredPushBytes: 0,
};

async function gaugesOf(handler: HandlerProxy): Promise<HandlerGauges | undefined> {
  let gauges: HandlerGauges | undefined;
  handler.link.flush();
  const asked = handler.thread.control.gauges().then((answer) => void (gauges = answer), noop);
  await settlesWithin(asked, ANSWER_TIMEOUT_MS);
  handler.link.drain();
  return gauges;
}

export async function collectStats(
  sessions: Sessions,
  handlers: Handlers,
  pushes: Pushes,
  processors: Processors | undefined,
): Promise<PoolStats> {
  const running = [...handlers.running].sort((a, b) => a.index - b.index);
  const answers = await Promise.all(running.map(gaugesOf));
  const scheduler = processors?.stats();

  const gauges: Gauges = {
    ...NO_GAUGES,
    ...sessions.gauges(),
    delayedPushes: pushes.delayed,
    delayedPushBytes: pushes.delayedBytes,
    stepLinkEntries: 0,
    stepLinkBytes: 0,
    silentHandlers: 0,
  };
  const totals = gauges as unknown as Record<string, number>;
  running.forEach((handler, i) => {
    if (handler.thread.isDown) return;
    const own = {
      stepLinkEntries: handler.link.entries,
      stepLinkBytes: handler.link.bytes,
      unansweredPushes: handler.unansweredPushes,
      unansweredPushBytes: handler.unansweredPushBytes,
    };
    for (const part of [own, answers[i] ?? { silentHandlers: 1 }]) {
      for (const [name, value] of Object.entries<number>({ ...part })) totals[name] = (totals[name] ?? 0) + value;
    }
  });

  const counters = handlers.counters();
  counters.addAll(pushes.counters);
  return {
    gauges,
    sessions: { opened: sessions.openCount, ended: { ...sessions.endCounts } },
    steps: {
      sent: counters.get('sentSteps'),
      pushed: counters.get('pushedSteps'),
      duplicates: counters.get('duplicateSteps'),
    },
    pushes: {
      sent: counters.get('sent'),
      outcomes: counters.outcomes,
      invalid: counters.get('invalid'),
      pending: counters.pendingPushes,
      crossedMesh: counters.get('crossedMesh'),
    },
    handlers: running.map(({ index, load }, i) => ({ index, sessions: load, gauges: answers[i] })),
    recycledHandlers: handlers.recycled,
    moves: handlers.moves.count,
    scheduler,
  };
}
