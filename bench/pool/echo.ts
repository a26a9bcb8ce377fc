import type { HandlerSession } from 'sepal';
import { heldBytes } from './held.js';

export default async function* (session: HandlerSession): AsyncIterable<Uint8Array> {
  for await (const { payload } of session) yield payload;
}

export function onBroadcast(totalBytes: BigInt64Array): void {
  Atomics.add(totalBytes, 0, BigInt(heldBytes()));
}
