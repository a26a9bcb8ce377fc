import type { ReplyEvent } from '../model/reply/events.js';
import type { ReplyParser } from '../model/reply/index.js';
import { GrowingText } from '../swarm/client/growing-text.js';
import type { Generation, GenerationResult, TokenLogprob } from '../swarm/index.js';
import { newId } from './ids.js';

/** A stretch of an answer of one kind. A call's text is its arguments. */
export interface Part {
  readonly type: 'text' | 'reasoning' | 'call';
  /** Among its choice's parts. */
  readonly index: number;
  readonly text: GrowingText;
  readonly call?: { readonly id: string; readonly name: string; readonly index: number };
}

/**
 * The one stream of events inside the gateway. A choice's parts come one after another, each as `start`, its deltas
 * and `done`. Then comes the choice's `finish`.
 */
export type AnswerEvent = { readonly choice: Choice } & (
  | { readonly type: 'start' | 'done'; readonly part: Part }
  | { readonly type: 'delta'; readonly part: Part; readonly text: string }
  | { readonly type: 'finish' }
);

export type FinishReason = 'stop' | 'length' | 'calls';

/** One of an answer's alternatives. It sorts a generation's text into parts, and does no I/O. */
export class Choice {
  readonly index: number;
  /** Which of the question's prompts it answers. */
  readonly promptIndex: number;
  promptIds: readonly number[] = [];
  parts: Part[] = [];
  finishReason: FinishReason | undefined;
  /** The one that ended it. */
  stopString: string | undefined;
  reasoningTokens = 0;
  #generation: Generation | undefined;
  #parser: ReplyParser | undefined;
  /** How much of the generation's text the parser has had. */
  #parsedLength = 0;
  #calls = 0;
  /** As it was when the request was stopped, so that a token that comes later is not counted. */
  #stoppedAt: GenerationResult | undefined;

  constructor(index: number, promptIndex: number) {
    this.index = index;
    this.promptIndex = promptIndex;
  }

  /** Undefined until it has begun. */
  get result(): GenerationResult | undefined {
    return this.#stoppedAt ?? this.#generation?.result;
  }

  /** Without an end-of-text token. */
  get tokenCount(): number {
    return this.#stoppedAt?.tokenIds.length ?? this.#generation?.tokenCount ?? 0;
  }

  /** One for each token so far, and one more for an end-of-text token. */
  get logprobs(): readonly TokenLogprob[] {
    const all = this.#generation?.logprobs ?? [];
    return this.#stoppedAt ? all.slice(0, this.tokenCount) : all;
  }

  /** One for each of the prompt's tokens after the first. */
  get promptLogprobs(): readonly TokenLogprob[] {
    return this.#generation?.promptLogprobs ?? [];
  }

  begin(generation: Generation, parser: ReplyParser): void {
    this.#generation = generation;
    this.#parser = parser;
  }

  /** Forgets a try that failed. */
  reset(): void {
    this.#generation = this.#parser = undefined;
    this.parts = [];
    this.#parsedLength = this.#calls = this.reasoningTokens = 0;
  }

  push(text: string): AnswerEvent[] {
    this.#parsedLength += text.length;
    return this.#sort(this.#parser?.push(text) ?? []);
  }

  stop(): void {
    if (!this.finishReason) this.#stoppedAt = this.result;
  }

  /** Once the generation has ended, or has been stopped. */
  finish(): AnswerEvent[] {
    const { text = '', finishReason = 'stop', stopString } = this.result ?? {};
    const events = [...this.push(text.slice(this.#parsedLength)), ...this.#sort(this.#parser?.end() ?? [])];
    // A call that was cut short must not be run.
    const hasWholeCalls = this.#calls > 0 && finishReason === 'stop' && !this.#stoppedAt && stopString === undefined;
    this.finishReason = hasWholeCalls ? 'calls' : finishReason;
    this.stopString = stopString;
    return [...events, ...this.#endPart(), { type: 'finish', choice: this }];
  }

  #sort(pieces: readonly ReplyEvent[]): AnswerEvent[] {
    const events: AnswerEvent[] = [];
    for (const piece of pieces) {
      if (piece.type === 'call') {
        events.push(...this.#startPart('call', { id: newId('call_'), name: piece.name, index: this.#calls++ }));
        continue;
      }
      if (piece.type !== 'arguments' && piece.type !== this.parts.at(-1)?.type) {
        events.push(...this.#startPart(piece.type));
      }
      const part = this.parts.at(-1)!;
      part.text.add(piece.text);
      events.push({ type: 'delta', choice: this, part, text: piece.text });
    }
    return events;
  }

  #startPart(type: Part['type'], call?: Part['call']): AnswerEvent[] {
    const ended = this.#endPart();
    const part: Part = { type, index: this.parts.length, text: new GrowingText(), ...(call && { call }) };
    this.parts.push(part);
    return [...ended, { type: 'start', choice: this, part }];
  }

  #endPart(): AnswerEvent[] {
    const part = this.parts.at(-1);
    // Thoughts come first. They are seen to end at the next part's first token, which is not one of theirs.
    if (part?.type === 'reasoning') this.reasoningTokens = this.tokenCount - (this.finishReason ? 0 : 1);
    return part ? [{ type: 'done', choice: this, part }] : [];
  }
}
