import { readFileSync } from 'node:fs';

const fromBase64 = (_, value) =>
  value.startsWith?.('base64:') ? new Uint8Array(Buffer.from(value.slice(7), 'base64')) : value;

/** What Petals 2.2.0.post1 sent for the model `tiny`. spec/petals/record.js writes it. */
export const RECORDED = JSON.parse(readFileSync(new URL('fixtures/petals.json', import.meta.url), 'utf8'), fromBase64);
