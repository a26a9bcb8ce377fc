import { setTimeout as sleep } from 'node:timers/promises';
import { deferred, noop, settlesWithin } from '../../../async.js';
import type { HandlerPool } from '../../../pool/caller/pool.js';
import type { Session } from '../../../pool/types.js';
import { below, pick } from '../random.js';
import type { Findings } from '../../measure/record.js';
import { EchoCheck, payloadOf } from '../echo.js';
import type { Instructions } from '../handler/module.js';
import type { SessionContext } from '../target.js';

/** The pool that the scenarios run on, and what they may assume about its modules. */
export interface ScenarioPool {
  readonly pool: HandlerPool;
  readonly findings: Findings;
  /** The handler is the harness's own, and follows the `Instructions` in a session's metadata. */
  readonly ownHandler: boolean;
  /** The handler echoes each step, so replies can be checked. */
  readonly echo: boolean;
  /** Every step goes to a processor of the user's. */
  readonly runAll: boolean;
}

/** A handler may reply without end, so a reader leaves after this many. */
const MAX_REPLIES = 10_000;
const PUSH_FAULTS = ['dropped-push', 'doubled-push', 'late-push'] as const;
const FAULTY_PUSHES = 0.3;

/** The caller's side of one session, whose replies are read and checked as they come. */
export class CheckedSession {
  readonly session: Session;
  /** Settles when the replies end. */
  readonly read: Promise<void>;
  steps = 0;
  readonly #scenario: ScenarioPool;
  readonly #padding: number;
  readonly #check: EchoCheck;
  readonly #replied = deferred();
  readonly #pushes: Promise<unknown>[] = [];
  #left = false;

  static async open(
    scenario: ScenarioPool,
    id: string,
    options: {
      signal?: AbortSignal;
      padding?: number;
      instructions?: Instructions;
      pauses?: () => number;
      maxReplies?: number;
    },
  ): Promise<CheckedSession> {
    const { signal, padding = 16, instructions, pauses, maxReplies = MAX_REPLIES } = options;
    const metadata = scenario.runAll ? { ...instructions, task: 'run' } : scenario.ownHandler ? instructions : {};
    return new CheckedSession(
      scenario,
      await scenario.pool.open({ id, metadata, signal }),
      padding,
      pauses,
      maxReplies,
    );
  }

  private constructor(
    scenario: ScenarioPool,
    session: Session,
    padding: number,
    pauses: (() => number) | undefined,
    max: number,
  ) {
    this.session = session;
    this.#scenario = scenario;
    this.#padding = padding;
    this.#check = new EchoCheck(session.id, padding, scenario.echo ? scenario.findings : undefined);
    this.read = this.#read(pauses, max);
    this.read.catch(noop);
  }

  payload(step: number): string {
    return payloadOf(this.session.id, step, this.#padding);
  }

  /** Never rejects: an error that refuses a send also ends the replies, so `read` reports it. */
  send(stepId = this.steps++): Promise<void> {
    return this.session.send(this.payload(stepId), { stepId }).catch(noop);
  }

  /** Pushes the next step. It also sends the same step, unless it has waited for the push and that was delivered. */
  async push({ random, fault }: SessionContext): Promise<void> {
    const { pool, ownHandler } = this.#scenario;
    const stepId = this.steps++;
    const payload = this.payload(stepId);
    // A frame lands on any handler, and crosses the mesh to its owner.
    const lane = ownHandler && random() < 0.5 ? below(random, 64) : undefined;
    const push = (): Promise<string> => {
      const pushed =
        lane === undefined
          ? pool.push(this.session.id, payload, { stepId })
          : pool.pushFrame(Buffer.from(payload), { lane });
      const outcome = pushed.catch(() => 'lost');
      this.#pushes.push(outcome);
      return outcome;
    };
    const kind = fault && random() < FAULTY_PUSHES ? pick(random, PUSH_FAULTS) : undefined;
    const racing = random() < 0.7;
    if (kind) fault!(kind);
    if (kind === 'doubled-push') void push();
    if (kind !== 'dropped-push' && kind !== 'late-push') {
      const outcome = push();
      if (!racing && (await outcome) === 'delivered') return;
    }
    await this.send(stepId);
    if (kind === 'late-push') this.#pushes.push(sleep(1).then(push));
  }

  /** Resolves at the first reply, or after `ms`: a handler need not reply at all. */
  async firstReply(ms: number): Promise<void> {
    if (ms > 0) await settlesWithin(this.#replied.promise, ms);
  }

  async leave(): Promise<void> {
    this.#left = true;
    await this.session[Symbol.asyncIterator]().return!();
  }

  /** Closes the session, and expects `answered` replies. */
  async finish(answered = this.steps): Promise<void> {
    if (this.#pushes.length > 0) await Promise.all(this.#pushes);
    void this.session.close();
    await this.read;
    if (!this.#left) this.#check.ended(answered);
  }

  async #read(pauses: (() => number) | undefined, maxReplies: number): Promise<void> {
    let replies = 0;
    try {
      for await (const reply of this.session) {
        this.#check.reply(reply);
        this.#replied.resolve();
        if ((this.#left ||= ++replies >= maxReplies)) break;
        const pauseMs = pauses?.();
        if (pauseMs) await sleep(pauseMs);
      }
    } finally {
      this.#replied.resolve();
    }
  }
}
