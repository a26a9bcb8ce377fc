import { readFileSync } from 'node:fs';

const fromBase64 = (_, value) =>
  value.startsWith?.('base64:') ? new Uint8Array(Buffer.from(value.slice(7), 'base64')) : value;

/** What sets the recorded model apart from `tiny`. Petals takes a head's size to be the width over the heads. */
export const RECORDED_HEADS = { num_attention_heads: 4, num_key_value_heads: 2, head_dim: 16 };

/** What Petals 2.2.0.post1 sent for that model. spec/petals/record.js writes it. */
export const RECORDED = JSON.parse(readFileSync(new URL('fixtures/petals.json', import.meta.url), 'utf8'), fromBase64);
