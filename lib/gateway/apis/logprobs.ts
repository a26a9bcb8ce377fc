// Log-probabilities in OpenAI's shapes.
import { isUtf8 } from 'node:buffer';
import type { Alternative } from '../../model/logprobs.js';
import type { Choice } from '../choice.js';

export type TokenBytes = (id: number) => Uint8Array;

/** A token can be a part of a character. Its bytes are then spelled out, so that two such tokens differ. */
export function tokenText(bytes: Uint8Array): string {
  const buffer = Buffer.from(bytes);
  return isUtf8(buffer) ? buffer.toString() : `bytes:${buffer.toString('hex').replace(/../g, '\\x$&')}`;
}

/** Log-probabilities as chat and Responses have them. Each is given once, and the end-of-text token's not at all. */
export class UnsentLogprobs {
  readonly #bytesOf: TokenBytes;
  /** For each choice, how many have been given. */
  readonly #sent: number[] = [];

  constructor(bytesOf: TokenBytes) {
    this.#bytesOf = bytesOf;
  }

  take(choice: Choice): object[] {
    const start = this.#sent[choice.index] ?? 0;
    const entries = choice.logprobs.slice(start, choice.tokenCount);
    this.#sent[choice.index] = start + entries.length;
    return entries.map((entry) => ({ ...this.#describe(entry), top_logprobs: entry.top.map(this.#describe) }));
  }

  readonly #describe = ({ id, logprob }: Alternative): object => {
    const bytes = this.#bytesOf(id);
    return { token: tokenText(bytes), logprob, bytes: [...bytes] };
  };
}
