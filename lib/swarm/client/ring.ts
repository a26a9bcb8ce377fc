import { type Deferred, deferred, noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { SLICE_TOKENS } from '../../model/blocks/input.js';
import type { AnswerSettings } from '../../model/steps/step.js';
import type { Checkpoint } from '../../model/types.js';
import type { Heartbeats } from '../net/heartbeat.js';
import type { Host } from '../net/host.js';
import { openLocally } from '../net/local.js';
import type { Seniority } from '../seniority.js';
import type { Span } from '../rules/routing.js';
import { RING_SESSION } from '../wire/protocols.js';
import {
  decodeToClient,
  encodeMessage,
  encodeStep,
  FrameType,
  maxRingFrameBytes,
  newToken,
  typeOf,
} from '../wire/ring.js';
import { isHopeless } from './blame.js';
import { Hop, type HopTransport } from './hop.js';
import {
  type CreateRoute,
  type Reservation,
  type Route,
  type RouteListener,
  type ScoringOf,
  type SessionSettings,
  windowOf,
} from './route.js';

/** Of frames that wait for a slow node: a window, and a copy of each that was sent again. */
const MAX_UNSENT_FRAMES = 64;

interface RingSettings extends SessionSettings {
  readonly transport: HopTransport;
  readonly identity: string;
}

/** What is left to send of a prompt. */
interface Reading {
  readonly tokens: readonly number[];
  readonly length: number;
  readonly answer: AnswerSettings;
  readonly allow: number;
  readonly scoringOf: ScoringOf;
  position: number;
  inFlight: number;
}

/**
 * Sepal's own route. The client sends the prompt's ids to the first node. Each node pushes its output to the next,
 * and the last pushes the new token to the first, so the client only listens, and carries what cannot be pushed.
 */
class Ring implements Route {
  readonly spans: readonly Span[];
  /** Of each span's session. */
  readonly pushTokens: readonly string[];
  copiedTokens = 0;
  readonly #settings: RingSettings;
  readonly #listener: RouteListener;
  #hops: Hop[] = [];
  readonly #opened = deferred();
  readonly #unopened: Set<number>;
  #reading: Reading | undefined;
  #nextStep = 0;
  /** The first node cannot tell a relayed step from the client's own, so it blames a bad one on the request. */
  #hasRelayedToFirst = false;
  #halted: Deferred<void> | undefined;

  constructor(spans: readonly Span[], settings: RingSettings, listener: RouteListener) {
    this.spans = spans;
    this.#settings = settings;
    this.#listener = listener;
    this.pushTokens = spans.map(newToken);
    this.#unopened = new Set(spans.keys());
    this.#opened.promise.catch(noop);
  }

  open({ tokens: reserve, sinceMs, waits, original }: Reservation): Promise<void> {
    const { transport, identity, maxLength, priority, pushes } = this.#settings;
    this.copiedTokens = original?.length ?? 0;
    this.#hops = this.spans.map((span, i) => {
      const after = this.#after(i);
      const next = { token: this.pushTokens[after]!, address: pushes ? this.spans[after]!.member.address : undefined };
      const session = { identity, token: this.pushTokens[i]!, start: span.start, end: span.end, maxLength, priority };
      const open = {
        kind: 'open',
        ...session,
        nodes: this.spans.length,
        reserve,
        sinceMs,
        waits,
        next: after === i ? undefined : next,
        copy: original && { token: original.pushTokens[i]!, length: original.length },
      } as const;
      return new Hop(span, transport, encodeMessage(open), {
        receive: (frame) => this.#receive(i, frame),
        failed: (error) => this.#failed(i, error),
      });
    });
    return this.#opened.promise;
  }

  answer(tokens: readonly number[], from: number, answer: AnswerSettings, allow: number, scoringOf: ScoringOf): void {
    this.#reading = { tokens, length: tokens.length, answer, allow, scoringOf, position: from, inFlight: 0 };
    this.#sendSlices(this.#reading);
  }

  allow(length: number): void {
    this.#hops.at(-1)!.write(encodeMessage({ kind: 'allow', length }));
  }

  halt(): Promise<void> {
    this.#hops.at(-1)!.write(encodeMessage({ kind: 'halt' }));
    return (this.#halted = deferred()).promise;
  }

  setSeniority(seniority: Seniority): void {
    for (const hop of this.#hops) hop.write(encodeMessage({ kind: 'seniority', ...seniority }));
  }

  keepAlive(): void {
    for (const [i, hop] of this.#hops.entries())
      if (!this.#unopened.has(i)) hop.write(encodeMessage({ kind: 'alive' }));
  }

  async close(): Promise<void> {
    // A node would first run the slices that are in its queue.
    if (this.#reading || this.#unopened.size > 0) return this.abort();
    await Promise.all(this.#hops.map((hop) => hop.close()));
  }

  async abort(): Promise<void> {
    this.#opened.reject(undefined);
    await Promise.all(this.#hops.map((hop) => hop.abort()));
  }

  #after(i: number): number {
    return (i + 1) % this.spans.length;
  }

  /** Whole slices, so that the nodes compute the same batches as llama.cpp with `-ub 64`, and round the same way. */
  #sendSlices(reading: Reading): void {
    const { length, answer, allow } = reading;
    for (; reading.position < length && reading.inFlight < windowOf(this.spans.length); reading.inFlight++) {
      const { position } = reading;
      const tokens = reading.tokens.slice(position, (reading.position = Math.min(length, position + SLICE_TOKENS)));
      const ending = reading.position === length ? { sampled: 1, answer, allow } : { sampled: 0 };
      const score = reading.scoringOf(position, reading.position);
      const step = { id: this.#nextStep++, position, tokens, tokenMs: 0, pushed: [], score, ...ending };
      this.#hops[0]!.write(encodeStep(step, this.pushTokens[0]!));
    }
  }

  #receive(i: number, frame: Uint8Array): void {
    if (typeOf(frame) === FrameType.STEP) {
      if (this.spans.length === 1) throw new Error('a whole model has no step to pass on');
      this.#hasRelayedToFirst ||= this.#after(i) === 0;
      return this.#hops[this.#after(i)]!.write(frame);
    }
    const message = decodeToClient(frame);
    if (message.kind === 'opened') {
      if (!message.copied) this.copiedTokens = 0;
      if (this.#unopened.delete(i) && this.#unopened.size === 0) this.#opened.resolve();
      return;
    }
    if (i !== this.spans.length - 1) throw new Error(`only the last node says "${message.kind}"`);
    if (message.kind === 'halted') {
      this.#nextStep = message.nextStep;
      return this.#halted?.resolve();
    }
    const reading = this.#reading;
    if (reading && --reading.inFlight === 0 && reading.position === reading.length) this.#reading = undefined;
    if (message.ids.length > 0 === (this.#reading !== undefined)) throw new Error('its tokens do not fit the step');
    this.#listener.ran(this, message);
    if (this.#reading) this.#sendSlices(this.#reading);
  }

  #failed(i: number, error: SepalError): void {
    if (i === 0 && this.#hasRelayedToFirst && isHopeless(error)) {
      error = new SepalError('PUSH_MISMATCH', `The last node sent a bad step. ${error.message}`);
    }
    const culprit = error.code === 'PUSH_MISMATCH' ? this.spans.at(i - 1)! : this.spans[i]!;
    this.#listener.failed(this, culprit, error);
    this.#opened.reject(error);
  }
}

export function ringRoutes(host: Host, heartbeats: Heartbeats, { identity, config }: Checkpoint): CreateRoute {
  const maxFrameBytes = maxRingFrameBytes(config.hiddenSize);
  const transport: HopTransport = {
    host,
    protocol: RING_SESSION,
    maxFrameBytes,
    maxUnsentBytes: MAX_UNSENT_FRAMES * maxFrameBytes,
    watch: (connection) => heartbeats.hold(connection),
    openLocally: ({ member }) => openLocally(member.peerId, member.address, host.peerId.toString()),
  };
  return (spans, settings, listener) => new Ring(spans, { ...settings, transport, identity }, listener);
}
