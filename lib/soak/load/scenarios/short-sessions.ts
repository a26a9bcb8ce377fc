// The scenarios that open and end a session in one call. Each resolves to true if it cut its session short.
import { noop, onAbort, settlesWithin } from '../../../async.js';
import { messageOf } from '../../../errors.js';
import { below, pick } from '../random.js';
import { CheckedSession, type ScenarioPool } from './checked-session.js';
import { EchoCheck, payloadOf } from '../echo.js';
import { REQUESTED_FAILURE, type Instructions } from '../handler/module.js';
import type { SessionContext } from '../target.js';

const CUTS = ['abort', 'signal', 'leave'] as const;
type Cut = (typeof CUTS)[number];
const CUT_SHARE = 0.3;
/** How long a session that is cut short waits for its first reply: so it ends before, in or after a step. */
const REPLY_WAITS_MS = [0, 0, 0, 2, 2, 20, 20, 300];
const PADDINGS = [0, 16, 16, 64, 64, 256, 2048];
/** Of the sessions of `churn`, under chaos. */
const REATTACHED_SHARE = 0.02;
const SURGE_MS = 1000;
const decoder = new TextDecoder();

interface Script {
  steps: number;
  /** The share of steps that are pushed too. */
  pushed?: number;
  instructions?: Instructions;
  pauses?: () => number;
}

/** One session: its steps, and then an end of any kind. */
async function runSession(
  scenario: ScenarioPool,
  context: SessionContext,
  { steps, pushed = 0, instructions, pauses }: Script,
): Promise<boolean> {
  const { random } = context;
  const cut: Cut | undefined = random() < CUT_SHARE ? pick(random, CUTS) : undefined;
  const controller = cut === 'signal' ? new AbortController() : undefined;
  const unwatch = controller && onAbort(context.signal, () => controller.abort(context.signal.reason));
  try {
    const { signal } = controller ?? context;
    const padding = pick(random, PADDINGS);
    const checked = await CheckedSession.open(scenario, `soak-${context.number}`, {
      signal,
      padding,
      instructions,
      pauses,
    });
    while (checked.steps < steps) await (random() < pushed ? checked.push(context) : checked.send());
    if (!cut) {
      await checked.finish(instructions?.end ? Math.min(1, steps) : steps).catch((error: unknown) => {
        if (messageOf(error) !== REQUESTED_FAILURE) throw error;
      });
      return false;
    }
    await checked.firstReply(steps > 0 ? pick(random, REPLY_WAITS_MS) : 0);
    if (random() < 0.2) checked.session.interrupt();
    if (cut === 'abort') checked.session.abort();
    else if (cut === 'signal') controller!.abort('the caller went away');
    else await checked.leave();
    await checked.read.catch(noop);
    return true;
  } finally {
    unwatch?.();
  }
}

/** One session pushes its steps to another, from its handler's thread. The caller sends only those that did not arrive. */
async function relay(scenario: ScenarioPool, { number, signal }: SessionContext, steps: number): Promise<boolean> {
  const target = await CheckedSession.open(scenario, `soak-${number}`, { signal });
  try {
    const metadata: Instructions = { relayTo: target.session.id };
    const sender = await scenario.pool.open({ id: `soak-${number}-relay`, metadata, signal });
    for (let stepId = 0; stepId < steps; stepId++) sender.send(target.payload(stepId), { stepId }).catch(noop);
    void sender.close();
    for await (const outcome of sender) if (decoder.decode(outcome) === 'delivered') target.steps++;
    while (target.steps < steps) await target.send();
    await target.finish();
    return false;
  } finally {
    target.session.abort();
  }
}

/** One session's replies are read by one reader after another, each going on where the last one left. */
async function reattach({ pool, findings }: ScenarioPool, context: SessionContext, steps: number): Promise<boolean> {
  const { number, random, signal, fault } = context;
  const id = `soak-${number}`;
  const check = new EchoCheck(id, 0, findings);
  const session = await pool.open({ id, keepMs: 60_000 });
  const unwatch = onAbort(signal, () => session.abort());
  try {
    for (let stepId = 0; stepId < steps; stepId++) session.send(payloadOf(id, stepId, 0), { stepId }).catch(noop);
    for (let after = 0; after < steps && !signal.aborted;) {
      fault!('reattached');
      // If its thread has died, a send says so, where `attach` only finds no session.
      const reader = await pool.attach(id, { after }).catch(async (error: unknown) => {
        await session.send('');
        throw error;
      });
      for await (const reply of reader) {
        check.reply(reply);
        if ((after = reader.lastReply) === steps || random() < 0.5) break;
      }
    }
    if (!signal.aborted) check.ended(steps);
    return false;
  } finally {
    unwatch();
    session.abort();
  }
}

/**
 * Warms the pool up with more sessions at once than the run will have. Some memory, such as a free list of buffers,
 * follows the peak load, and would look like a leak if that peak came late. It ignores failures, which the run repeats.
 */
export async function surge(scenario: ScenarioPool, sessions: number): Promise<void> {
  const stop = new AbortController();
  const opened = Array.from({ length: sessions }, async (_, i) => {
    const checked = await CheckedSession.open(scenario, `surge-${i}`, { signal: stop.signal });
    void checked.send();
    await checked.firstReply(SURGE_MS);
  });
  await settlesWithin(Promise.allSettled(opened), SURGE_MS);
  stop.abort('the surge is over');
}

export function churn(scenario: ScenarioPool, context: SessionContext): Promise<boolean> {
  const { random } = context;
  const steps = pick(random, [0, 1, 1, 1, 1, 2, 2, 2, 3, 5]);
  if (!scenario.ownHandler) return runSession(scenario, context, { steps, pushed: 0.2 });
  const draw = random();
  if (draw < 0.03) return relay(scenario, context, steps);
  if (context.fault && draw > 1 - REATTACHED_SHARE) return reattach(scenario, context, steps + 2);
  const end = draw < 0.1 ? pick(random, ['return', 'throw'] as const) : undefined;
  const task = random() < 0.25 ? pick(random, ['run', 'run', 'run', 'stream', 'reserve'] as const) : undefined;
  return runSession(scenario, context, { steps, pushed: end ? 0 : 0.2, instructions: (end ?? task) && { end, task } });
}

export function pushStorm(scenario: ScenarioPool, context: SessionContext): Promise<boolean> {
  const steps = 4 + below(context.random, 24);
  return scenario.ownHandler && context.random() < 0.5
    ? relay(scenario, context, steps)
    : runSession(scenario, context, { steps, pushed: 1 });
}

/** The pool's queues are short in this scenario, so a pause stalls the handler, and then the sender. */
export function slowReader(scenario: ScenarioPool, context: SessionContext): Promise<boolean> {
  const { random } = context;
  const [steps, pauseMs, every] = [8 + below(random, 24), 1 + below(random, 10), 4 + below(random, 16)];
  let replies = 0;
  return runSession(scenario, context, { steps, pauses: () => (replies++ % every === 0 ? pauseMs : 0) });
}

export function overload(scenario: ScenarioPool, context: SessionContext): Promise<boolean> {
  const task = pick(context.random, ['burst', 'burst', 'stream', 'reserve'] as const);
  return runSession(scenario, context, { steps: 1 + below(context.random, 2), instructions: { task } });
}
