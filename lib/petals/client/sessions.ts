// A client's sessions in a chain that may have Python servers in it.
import type { Connection } from '@libp2p/interface';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { Metadata, NextServer } from '../wire/metadata.js';
import { Hop, type HopListener, type HopSettings, type Reservation } from './hop.js';
import { startDeadline } from '../../swarm/net/deadline.js';
import type { Span } from '../../swarm/rules/routing.js';

/** A Python server has no heartbeat, so it gets as long for each reply as Petals' own client gives it. */
const REPLY_TIMEOUT_MS = 180_000;
/** Its cache cannot grow. It is given a power of two, which is what its limits are. */
const MIN_CACHE_TOKENS = 256;

/** Gives a step its `step_id`. */
export type Namer = (step: number) => string;

/** A session on a Sepal node. */
export class NamingHop extends Hop {
  readonly #name: Namer;
  #target: Hop | undefined;

  constructor(span: Span, settings: HopSettings, listener: HopListener, name: Namer) {
    super(span, settings, listener);
    this.#name = name;
  }

  override open(reservation: Reservation, next: Hop | undefined): Promise<void> {
    return super.open(reservation, next instanceof PythonHop ? undefined : next);
  }

  override pushTo(next: Hop): void {
    if (!(next instanceof PythonHop)) super.pushTo(next);
  }

  aimAt(next: PythonHop): void {
    if (next !== this.#target) super.pushTo((this.#target = next));
  }

  protected override describe(step: number, position: number, isNext: boolean): Metadata {
    return { ...super.describe(step, position, isNext), stepId: isNext ? this.#name(step) : undefined };
  }
}

/** A session on a Python server. It is sent none of Sepal's keys, because it would copy them into its pushes. */
export class PythonHop extends Hop {
  readonly #name: Namer;
  /** Replies name no step. They are for these frames in order, and with none waiting, for a push of the next step. */
  readonly #unanswered: number[] = [];
  #lastAnswered = -1;
  /** In the server's cache, once it has run all that it was sent. */
  #tokens = 0;
  #capacity = 0;
  #canGrow = false;
  #ended = false;
  #connection: Connection | undefined;
  #cancelDeadline = noop;

  constructor(span: Span, settings: HopSettings, listener: HopListener, name: Namer) {
    super(span, settings, listener);
    this.#name = name;
  }

  override get asNextServer(): NextServer {
    return { ...super.asNextServer, hop: undefined };
  }

  /** Petals 2.2.0 would push every output under the id of the session's first step. */
  override pushTo(): void {}

  override setSeniority(): void {}

  override send(step: number, position: number, hidden: Float32Array): void {
    const tokens = position + hidden.length / this.settings.hiddenSize;
    // It would ignore a rewind, and answer wrongly.
    if (position !== this.#tokens) return this.#retire('cannot rewind');
    if (tokens > this.#capacity) return this.#retire(`has room for ${this.#capacity} tokens`);
    this.#tokens = tokens;
    if (this.#unanswered.push(step) === 1) this.#await();
    this.write('', hidden, { stepId: this.#name(step) });
  }

  protected override greeting({ tokens }: Reservation): Metadata {
    const { maxLength } = this.settings;
    const wanted = 2 ** Math.ceil(Math.log2(Math.max(tokens + 1, MIN_CACHE_TOKENS)));
    this.#capacity = Math.min(wanted, maxLength);
    this.#canGrow = wanted < maxLength;
    this.#await();
    return { sessionId: this.asNextServer.sessionId, maxLength: this.#capacity };
  }

  protected override watch(connection: Connection): () => void {
    this.#connection = connection;
    return () => {
      this.#ended = true;
      this.#cancelDeadline();
    };
  }

  protected override stepOf(_: Metadata, tokens: number): number | undefined {
    if (tokens > 0) {
      if (this.#unanswered.length === 0) this.#tokens += tokens;
      this.#lastAnswered = this.#unanswered.shift() ?? this.#lastAnswered + 1;
    }
    this.#cancelDeadline();
    if (this.#unanswered.length > 0) this.#await();
    // Once this reply is handed over, and before a push can run into the limit.
    else if (this.#canGrow && this.#tokens === this.#capacity) queueMicrotask(() => this.#retire('is full'));
    return tokens > 0 ? this.#lastAnswered : undefined;
  }

  #await(): void {
    if (this.#ended) return;
    const late = (): void => this.stop(new SepalError('PEER_TIMEOUT', `It gave no reply for ${REPLY_TIMEOUT_MS} ms`));
    this.#cancelDeadline();
    this.#cancelDeadline = startDeadline(REPLY_TIMEOUT_MS, () => this.#connection, late);
  }

  /** The chain opens another session, and replays into it. */
  #retire(why: string): void {
    this.stop(new SepalError('REPLAY_NEEDED', `This session on a Python server ${why}`));
  }
}
