import type { ServerResponse } from 'node:http';
import { onAbort } from '../async.js';
import type { SepalError } from '../errors.js';
import type { Listener } from './answer.js';
import type { Reply, ServerEvent } from './apis/api.js';
import type { AnswerEvent } from './choice.js';

/** Proxies and clients give up on a silent stream, and a long prompt is silent. */
const KEEP_ALIVE_MS = 10_000;

function format(event: ServerEvent): string {
  if (typeof event === 'string') return `data: ${event}\n\n`;
  return `${'type' in event ? `event: ${event.type as string}\n` : ''}data: ${JSON.stringify(event)}\n\n`;
}

/**
 * Writes an API's reply as server-sent events. It begins only when there is something to tell, so that an early
 * failure still gets its own HTTP status.
 */
export class EventStream implements Listener {
  begun = false;
  readonly #response: ServerResponse;
  readonly #closed: AbortSignal;
  readonly #reply: Reply;
  readonly #readerTimeoutMs: number;
  #keepAlive: NodeJS.Timeout | undefined;
  #deadline: NodeJS.Timeout | undefined;
  /** All choices share one wait for the reader. */
  #drained: Promise<void> | undefined;

  constructor(response: ServerResponse, closed: AbortSignal, reply: Reply, readerTimeoutMs: number) {
    this.#response = response;
    this.#closed = closed;
    this.#reply = reply;
    this.#readerTimeoutMs = readerTimeoutMs;
  }

  opened(): void {
    if (this.begun || this.#closed.aborted) return;
    this.begun = true;
    onAbort(this.#closed, () => {
      clearInterval(this.#keepAlive);
      clearTimeout(this.#deadline);
    });
    this.#response.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8', 'x-accel-buffering': 'no' });
    this.#keepAlive = setInterval(() => this.#comment('waiting'), KEEP_ALIVE_MS);
    this.#write(this.#reply.start());
  }

  queued(place: number): void {
    this.opened();
    this.#comment(`queued, place ${place}`);
  }

  send(events: readonly AnswerEvent[]): void {
    this.opened();
    this.#write(events.flatMap((event) => this.#reply.next(event)));
  }

  async room(signal: AbortSignal): Promise<void> {
    const response = this.#response;
    if (!response.writableNeedDrain || signal.aborted) return;
    await (this.#drained ??= new Promise<void>((resolve) => {
      const go = (): void => {
        unwatch();
        response.off('drain', go);
        clearTimeout(this.#deadline);
        this.#drained = undefined;
        resolve();
      };
      const unwatch = onAbort(signal, go);
      response.on('drain', go);
      this.#awaitReader();
    }));
  }

  finish(): void {
    this.#end(this.#reply.end());
  }

  fail(error: SepalError): void {
    this.#end(this.#reply.fail(error));
  }

  #write(events: readonly ServerEvent[]): void {
    if (events.length === 0) return;
    this.#response.write(events.map(format).join(''));
    this.#keepAlive?.refresh();
  }

  #comment(text: string): void {
    if (!this.#response.writableNeedDrain) this.#response.write(`: ${text}\n\n`);
  }

  #end(last: readonly ServerEvent[]): void {
    clearInterval(this.#keepAlive);
    if (this.#closed.aborted) return;
    this.#awaitReader();
    this.#response.end(last.map(format).join(''));
  }

  /** A reader that has stopped would keep its turn and its KV cache for ever. */
  #awaitReader(): void {
    this.#deadline = setTimeout(() => this.#response.destroy(), this.#readerTimeoutMs);
  }
}
