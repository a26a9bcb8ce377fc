// The scenarios whose sessions each last one turn. Each resolves to true if it cut its session short.
import { noop, onAbort, settlesWithin } from '../../../async.js';
import { messageOf } from '../../../errors.js';
import { below, pick } from '../random.js';
import { Exchange, type Stage } from './checked-session.js';
import { ORDERED_FAILURE, type Orders } from '../handler/module.js';
import type { Turn } from '../target.js';

const CUTS = ['abort', 'signal', 'leave'] as const;
type Cut = (typeof CUTS)[number];
const CUT_SHARE = 0.3;
/** How long a session that is cut short waits for its first reply: so it ends before, in or after a step. */
const PATIENCE_MS = [0, 0, 0, 2, 2, 20, 20, 300];
const PADDINGS = [0, 16, 16, 64, 64, 256, 2048];
const SURGE_MS = 1000;
const decoder = new TextDecoder();

interface Script {
  steps: number;
  /** The share of steps that are pushed too. */
  pushed?: number;
  orders?: Orders;
  pauses?: () => number;
}

/** One session: its steps, and then an end of any kind. */
async function play(stage: Stage, turn: Turn, { steps, pushed = 0, orders, pauses }: Script): Promise<boolean> {
  const { random } = turn;
  const cut: Cut | undefined = random() < CUT_SHARE ? pick(random, CUTS) : undefined;
  const controller = cut === 'signal' ? new AbortController() : undefined;
  const unwatch = controller && onAbort(turn.signal, () => controller.abort(turn.signal.reason));
  try {
    const { signal } = controller ?? turn;
    const padding = pick(random, PADDINGS);
    const exchange = await Exchange.open(stage, `soak-${turn.number}`, { signal, padding, orders, pauses });
    while (exchange.steps < steps) await (random() < pushed ? exchange.push(turn) : exchange.send());
    if (!cut) {
      await exchange.finish(orders?.end ? Math.min(1, steps) : steps).catch((error: unknown) => {
        if (messageOf(error) !== ORDERED_FAILURE) throw error;
      });
      return false;
    }
    await exchange.firstReply(steps > 0 ? pick(random, PATIENCE_MS) : 0);
    if (random() < 0.2) exchange.session.interrupt();
    if (cut === 'abort') exchange.session.abort();
    else if (cut === 'signal') controller!.abort('the caller went away');
    else await exchange.leave();
    await exchange.read.catch(noop);
    return true;
  } finally {
    unwatch?.();
  }
}

/** One session pushes its steps to another, from its handler's thread. The caller sends only those that did not arrive. */
async function relay(stage: Stage, { number, signal }: Turn, steps: number): Promise<boolean> {
  const target = await Exchange.open(stage, `soak-${number}`, { signal });
  try {
    const metadata: Orders = { relayTo: target.session.id };
    const sender = await stage.pool.open({ id: `soak-${number}-relay`, metadata, signal });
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

/**
 * More sessions at once than the run will have. What grows with the busiest moment so far, such as a free list of
 * buffers, would otherwise grow at any time in the run. It never rejects: the run will meet any failure again.
 */
export async function surge(stage: Stage, sessions: number): Promise<void> {
  const stop = new AbortController();
  const visits = Array.from({ length: sessions }, async (_, i) => {
    const exchange = await Exchange.open(stage, `surge-${i}`, { signal: stop.signal });
    void exchange.send();
    await exchange.firstReply(SURGE_MS);
  });
  await settlesWithin(Promise.allSettled(visits), SURGE_MS);
  stop.abort('the surge is over');
}

export function churn(stage: Stage, turn: Turn): Promise<boolean> {
  const { random } = turn;
  const steps = pick(random, [0, 1, 1, 1, 1, 2, 2, 2, 3, 5]);
  if (!stage.own) return play(stage, turn, { steps, pushed: 0.2 });
  const draw = random();
  if (draw < 0.03) return relay(stage, turn, steps);
  const end = draw < 0.1 ? pick(random, ['return', 'throw'] as const) : undefined;
  const task = random() < 0.25 ? pick(random, ['run', 'run', 'run', 'stream', 'reserve'] as const) : undefined;
  return play(stage, turn, { steps, pushed: end ? 0 : 0.2, orders: (end ?? task) && { end, task } });
}

export function pushStorm(stage: Stage, turn: Turn): Promise<boolean> {
  const steps = 4 + below(turn.random, 24);
  return stage.own && turn.random() < 0.5 ? relay(stage, turn, steps) : play(stage, turn, { steps, pushed: 1 });
}

/** The pool's queues are short in this scenario, so a pause stalls the handler, and then the sender. */
export function slowReader(stage: Stage, turn: Turn): Promise<boolean> {
  const { random } = turn;
  const [steps, pauseMs, every] = [8 + below(random, 24), 1 + below(random, 10), 4 + below(random, 16)];
  let replies = 0;
  return play(stage, turn, { steps, pauses: () => (replies++ % every === 0 ? pauseMs : 0) });
}

export function overload(stage: Stage, turn: Turn): Promise<boolean> {
  const task = pick(turn.random, ['burst', 'burst', 'stream', 'reserve'] as const);
  return play(stage, turn, { steps: 1 + below(turn.random, 2), orders: { task } });
}
