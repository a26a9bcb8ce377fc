// An invitation as one word. No message here quotes it, because it is a secret.
//
// Its bytes are a body and the first four of the body's SHA-256. The body is a MessagePack array: the key, the
// addresses, and if there is a model, its name, commit and weights. spelling.ts turns the bytes into text.
import { createHash } from 'node:crypto';
import { decode, encode } from '@msgpack/msgpack';
import { multiaddr } from '@multiformats/multiaddr';
import { z } from 'zod';
import { SepalError } from '../../errors.js';
import { isTcpAddress } from '../net/addresses.js';
import { KEY_BYTES } from '../net/keys.js';
import { type SharedModel, sharedModelSchema } from './model.js';
import { readSpelling, spell } from './spelling.js';

export const MAX_TOKEN_ADDRESSES = 6;
const CHECKSUM_BYTES = 4;

export interface Invitation {
  readonly key: Uint8Array;
  /** TCP multiaddrs without peer IDs: whoever answers there with the key is a member. */
  readonly addresses: readonly string[];
  /** A swarm that a relay started has none at first. */
  readonly model?: SharedModel | undefined;
}

const bytes = z.instanceof(Uint8Array);
const bodySchema = z
  .tuple([bytes.refine(({ length }) => length === KEY_BYTES), z.array(bytes).min(1).max(MAX_TOKEN_ADDRESSES)])
  .rest(z.unknown());

const checksum = (body: Uint8Array): Buffer => createHash('sha256').update(body).digest().subarray(0, CHECKSUM_BYTES);

export function encodeToken({ key, addresses, model }: Invitation): string {
  const named = model ? [model.name, model.commit && Buffer.from(model.commit, 'hex'), model.weights] : [];
  const body = encode([key, addresses.map((address) => multiaddr(address).bytes), ...named]);
  return spell(Buffer.concat([body, checksum(body)]));
}

/** `text` may have anything round the token, and line breaks inside it. */
export function decodeToken(text: string): Invitation {
  const whole = readSpelling(text);
  const body = whole.subarray(0, -CHECKSUM_BYTES);
  try {
    if (!checksum(body).equals(whole.subarray(-CHECKSUM_BYTES))) throw new Error('checksum');
    const [key, packed, name, commit, weights] = bodySchema.parse(decode(body));
    const addresses = packed.map((address) => multiaddr(address).toString());
    if (!addresses.every(isTcpAddress)) throw new Error('address');
    const hex = commit ? Buffer.from(bytes.parse(commit)).toString('hex') : undefined;
    const model =
      name === undefined ? undefined : sharedModelSchema.parse({ name, commit: hex, weights: weights ?? undefined });
    return { key, addresses, model };
  } catch {
    throw new SepalError(
      'INVALID_ARGUMENT',
      'The token is damaged: a part of it is missing or changed. Copy it again, or get one with `sepal invite`',
    );
  }
}
