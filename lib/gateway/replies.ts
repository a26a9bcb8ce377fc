// An answer in OpenAI's shapes: whole, or as server-sent events.
import type { ServerResponse } from 'node:http';
import { onAbort } from '../async.js';
import type { SepalError } from '../errors.js';
import type { Answer, Listener, Outcome } from './answer.js';
import { errorBody } from './errors.js';

/** Proxies and clients give up on a silent stream, and a long prompt is silent. */
const KEEP_ALIVE_MS = 10_000;

export const unixSeconds = (): number => Math.floor(Date.now() / 1000);

function usageOf({ progress }: Answer): object {
  return {
    prompt_tokens: progress.promptTokens,
    completion_tokens: progress.completionTokens,
    total_tokens: progress.promptTokens + progress.completionTokens,
    prompt_tokens_details: { cached_tokens: progress.reusedTokens },
  };
}

function heading({ id, question: { kind, model } }: Answer, chatObject: string): object {
  return { id, object: kind === 'chat' ? chatObject : 'text_completion', created: unixSeconds(), model };
}

export function wholeReply(answer: Answer, { text, finishReason }: Outcome): object {
  const content =
    answer.question.kind === 'chat' ? { message: { role: 'assistant', content: text, refusal: null } } : { text };
  return {
    ...heading(answer, 'chat.completion'),
    choices: [{ index: 0, ...content, logprobs: null, finish_reason: finishReason }],
    usage: usageOf(answer),
  };
}

/** It begins only when there is something to tell, so that an early failure still gets its own HTTP status. */
export class EventStream implements Listener {
  begun = false;
  readonly #response: ServerResponse;
  readonly #closed: AbortSignal;
  readonly #answer: Answer;
  readonly #heading: object;
  readonly #readerTimeoutMs: number;
  #keepAlive: NodeJS.Timeout | undefined;
  #deadline: NodeJS.Timeout | undefined;

  constructor(response: ServerResponse, closed: AbortSignal, answer: Answer, readerTimeoutMs: number) {
    this.#response = response;
    this.#closed = closed;
    this.#answer = answer;
    this.#heading = heading(answer, 'chat.completion.chunk');
    this.#readerTimeoutMs = readerTimeoutMs;
  }

  /** The first event has no text. It gives the client the id, with which to stop the request. */
  opened(): void {
    if (this.begun || this.#closed.aborted) return;
    this.begun = true;
    onAbort(this.#closed, () => {
      clearInterval(this.#keepAlive);
      clearTimeout(this.#deadline);
    });
    this.#response.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8', 'x-accel-buffering': 'no' });
    this.#keepAlive = setInterval(() => this.#comment('waiting'), KEEP_ALIVE_MS);
    this.#choice({ role: 'assistant', content: '' }, null);
  }

  queued(place: number): void {
    this.opened();
    this.#comment(`queued, place ${place}`);
  }

  async text(content: string, signal: AbortSignal): Promise<void> {
    const response = this.#response;
    this.#choice({ content }, null);
    this.#keepAlive?.refresh();
    if (!response.writableNeedDrain || signal.aborted) return;
    this.#awaitReader();
    await new Promise<void>((resolve) => {
      const go = (): void => {
        unwatch();
        response.off('drain', go);
        clearTimeout(this.#deadline);
        resolve();
      };
      const unwatch = onAbort(signal, go);
      response.on('drain', go);
    });
  }

  finish({ text, finishReason }: Outcome): void {
    this.opened();
    if (text) this.#choice({ content: text }, null);
    this.#choice({}, finishReason);
    if (this.#answer.question.includeUsage)
      this.#event({ ...this.#heading, choices: [], usage: usageOf(this.#answer) });
    this.#end('data: [DONE]\n\n');
  }

  fail(error: SepalError): void {
    this.#end(`data: ${JSON.stringify(errorBody(error))}\n\n`);
  }

  #choice(delta: { role?: string; content?: string }, finishReason: string | null): void {
    const { kind, includeUsage } = this.#answer.question;
    const content = kind === 'chat' ? { delta } : { text: delta.content ?? '' };
    const choices = [{ index: 0, ...content, logprobs: null, finish_reason: finishReason }];
    this.#event({ ...this.#heading, choices, usage: includeUsage ? null : undefined });
  }

  #event(data: object): void {
    this.#response.write(`data: ${JSON.stringify(data)}\n\n`);
  }

  #comment(text: string): void {
    if (!this.#response.writableNeedDrain) this.#response.write(`: ${text}\n\n`);
  }

  #end(last: string): void {
    clearInterval(this.#keepAlive);
    if (this.#closed.aborted) return;
    this.#awaitReader();
    this.#response.end(last);
  }

  /** A reader that has stopped would keep its turn and its KV cache for ever. */
  #awaitReader(): void {
    this.#deadline = setTimeout(() => this.#response.destroy(), this.#readerTimeoutMs);
  }
}
