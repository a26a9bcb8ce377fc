// Reads a request's JSON. Parsing blocks every answer, and can take 20 times the body's size, so its shape is checked first.
import type { IncomingMessage } from 'node:http';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { messageOf, SepalError } from '../errors.js';
import { tooLarge } from './errors.js';
import { type Allowance, SMALL_BYTES } from './memory.js';

const MAX_DEPTH = 128;
/** Room for the most messages, each with a text part. */
const MAX_VALUES = 262_144;
const MAX_FIELDS = 16_384;

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

const absurd = (what: string): SepalError => new SepalError('INVALID_ARGUMENT', `The body ${what}`);

/** It only counts. Whether the body is JSON is for the parser to say. */
function checkShape(body: Buffer): void {
  /** For each open object, its fields so far. A list has NaN, since only the total limits it. */
  const open: number[] = [];
  let values = 0;
  for (let i = 0; i < body.length; i++) {
    const byte = body[i];
    if (byte === QUOTE) {
      while (++i < body.length && body[i] !== QUOTE) if (body[i] === BACKSLASH) i++;
    } else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) open.pop();
    else if (byte === COMMA || byte === OPEN_LIST || byte === OPEN_OBJECT) {
      const fields = byte === COMMA ? (open.pop() ?? NaN) + 1 : byte === OPEN_OBJECT ? 1 : NaN;
      if (open.push(fields) > MAX_DEPTH) throw absurd(`is nested more than ${MAX_DEPTH} levels deep`);
      if (fields > MAX_FIELDS) throw absurd(`has an object with more than ${MAX_FIELDS} fields`);
      if (++values > MAX_VALUES) throw absurd(`has more than ${MAX_VALUES} values`);
    }
  }
}

function parse(body: Buffer): unknown {
  checkShape(body);
  try {
    return body.length > 0 ? JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(body)) : undefined;
  } catch (error) {
    throw new SepalError('INVALID_ARGUMENT', `The body is not JSON in UTF-8: ${messageOf(error)}`);
  }
}

export class BodyReader {
  readonly #maxBytes: number;
  /** Large bodies that wait to be parsed. Their allowances bound it. */
  readonly #turns = new PQueue({ concurrency: 1 });

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Bytes count as they arrive, so an upload that stalls holds only what it has sent. */
  async bytes(request: IncomingMessage, allowance: Allowance): Promise<Buffer> {
    // One buffer, since a chunk can be a single byte, and as an object it takes about 200.
    let body = Buffer.alloc(0);
    let size = 0;
    try {
      if (Number(request.headers['content-length']) > this.#maxBytes) throw tooLarge(this.#maxBytes);
      for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
        const end = size + chunk.length;
        if (end > this.#maxBytes) throw tooLarge(this.#maxBytes);
        allowance.received(end);
        if (end > body.length) body = Buffer.concat([body], Math.min(Math.max(end, 2 * size), this.#maxBytes));
        size += chunk.copy(body, size);
      }
    } catch (error) {
      // The rest is discarded, since a client reads the refusal only once it has sent everything.
      request.resume();
      allowance.release();
      throw error instanceof SepalError ? error : new SepalError('CALL_ABORTED', 'The client has left');
    }
    return body.subarray(0, size);
  }

  async json(request: IncomingMessage, allowance: Allowance): Promise<unknown> {
    const body = await this.bytes(request, allowance);
    if (body.length > SMALL_BYTES) await this.#turn();
    return parse(body);
  }

  /** After each large body, the answers get as much time as it took, however many such bodies come at once. */
  #turn(): Promise<void> {
    return new Promise((begin) => {
      void this.#turns.add(async () => {
        const startMs = performance.now();
        begin();
        await nextTurn();
        await sleep(performance.now() - startMs, undefined, { ref: false });
      });
    });
  }
}
