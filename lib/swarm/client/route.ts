import type { SepalError } from '../../errors.js';
import type { Scoring, TokenLogprob } from '../../model/logprobs.js';
import type { AnswerSettings } from '../../model/steps/step.js';
import type { Seniority } from '../seniority.js';
import type { Span } from '../rules/routing.js';

/** What a chain asks of all its sessions. */
export interface SessionSettings {
  readonly maxLength: number;
  readonly priority: number;
  readonly pushes: boolean;
}

/** Sessions whose first `length` tokens new ones on the same spans start with. */
export interface Original {
  readonly spans: readonly Span[];
  readonly pushTokens: readonly string[];
  readonly length: number;
}

/** What new sessions ask of their nodes' KV budgets. */
export interface Reservation {
  readonly tokens: number;
  /** When their request began. Older requests get room first. */
  readonly sinceMs: number;
  /** False has a full node refuse at once. */
  readonly waits: boolean;
  readonly original?: Original | undefined;
}

/** One step that has been through every node. */
export interface StepReport {
  /** The answer's next tokens. A step within a prompt has none. */
  readonly ids: readonly number[];
  readonly drafted: number;
  /** For each span, whether the step came there by a push. */
  readonly pushed: readonly boolean[];
  /** Of `ids`, and of the prompt's tokens that the step was asked to score. */
  readonly logprobs?: readonly TokenLogprob[] | undefined;
  readonly scores?: readonly TokenLogprob[] | undefined;
}

/** What is to be scored with the slice of the sequence from `start` up to `end`. */
export type ScoringOf = (start: number, end: number) => Scoring | undefined;

export interface RouteListener {
  /** A throw fails the last span. */
  ran(route: Route, report: StepReport): void;
  /** Not after `close` or `abort`. */
  failed(route: Route, span: Span, error: SepalError): void;
}

/** One sequence's sessions on nodes that together cover the model. Once one of them fails, it is only closed. */
export interface Route {
  readonly spans: readonly Span[];
  /** The names of its sessions, if they can be copied. */
  readonly pushTokens?: readonly string[];
  /** Once it is open: how many of its original's tokens every node has copied. */
  readonly copiedTokens?: number;
  /** Resolves when every node has room. It rejects after `failed`. Close it either way. */
  open(reservation: Reservation): Promise<void>;
  /** Has the nodes read `tokens` from position `from`, and then answer until the sequence has `allowedLength`. */
  answer(
    tokens: readonly number[],
    from: number,
    settings: AnswerSettings,
    allowedLength: number,
    scoringOf: ScoringOf,
  ): void;
  /** Only after the answer's first token. */
  allow(length: number): void;
  /** Only after the answer's first token. Resolves when no step is under way, and never if a session fails first. */
  halt(): Promise<void>;
  setSeniority(seniority: Seniority): void;
  /** At any time. It reaches the sessions that have opened, which may be waiting for the others to. */
  keepAlive(): void;
  /** Tells the nodes that the request is over. Resolves when every stream is released. */
  close(): Promise<void>;
  /** The nodes drop what is queued, and a draining one expects the request to come back. */
  abort(): Promise<void>;
}

export type CreateRoute = (spans: readonly Span[], settings: SessionSettings, listener: RouteListener) => Route;

/** Slices of a prompt that are on a route at once: two for each node, so that none of them waits. */
export const windowOf = (nodes: number): number => Math.min(2 * nodes + 1, 32);
