// What must hold on every kind of route.
import assert from 'node:assert/strict';
import { ofSchema, validatorOf } from '../../model/grammar/support.js';

export const SCHEMA = {
  properties: {
    name: { minLength: 4, maxLength: 9 },
    sizes: { items: { type: 'integer', minimum: 3, maximum: 700 }, maxItems: 3 },
  },
  required: ['name', 'sizes'],
};

/** Over two slices. */
export const LONG_IDS = Array.from({ length: 140 }, (_, i) => 32 + ((i * i) % 90));

const flat = (entries) => entries.flatMap((entry) => [entry, ...entry.top]);

export function checkLogprobs(actual, expected) {
  assert.deepEqual(
    flat(actual).map(({ id }) => id),
    flat(expected).map(({ id }) => id),
  );
  for (const [i, { logprob }] of flat(expected).entries())
    assert.ok(Math.abs(flat(actual)[i].logprob - logprob) < 1e-3);
}

/** A token's logprob is the model's own, so it is the same when it is chosen under any options as in a prompt. */
export async function checkSteering(client) {
  const steering = {
    grammar: ofSchema(SCHEMA),
    temperature: 1.5,
    seed: 1,
    logitBias: { 48: 2 },
    repetitionPenalty: 1.2,
  };
  const promptIds = LONG_IDS.slice(0, 60);
  const generation = client.generate(promptIds, { ...steering, logprobs: 3 });
  const { logprobs } = generation;
  for await (const _ of generation) assert.equal(logprobs.length, generation.result.tokenIds.length);
  const { text, tokenIds, finishReason } = generation.result;
  assert.equal(finishReason, 'stop');
  assert.ok(validatorOf(SCHEMA)(JSON.parse(text)), text);
  assert.deepEqual(
    logprobs.slice(0, -1).map(({ id }) => id),
    tokenIds,
  );

  const ids = [...promptIds, ...logprobs.map(({ id }) => id)];
  const scored = client.generate(ids, { maxTokens: 0, promptLogprobs: 3 });
  await scored.complete();
  assert.deepEqual(
    scored.promptLogprobs.map(({ id }) => id),
    ids.slice(1),
  );
  checkLogprobs(scored.promptLogprobs.slice(promptIds.length - 1), logprobs);
}
