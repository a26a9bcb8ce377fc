import assert from 'node:assert/strict';
import { SCHEMAS } from '../model/grammar/schemas.js';
import { ofSchema, validatorOf } from '../model/grammar/support.js';
import { onNodes, openOrSkip, SMALL } from './support.js';

const SEEDS = 10;
const MAX_TOKENS = 200;

describe(`${SMALL} in q8_0 on two nodes, at temperature 1,`, () => {
  let model;
  before(async function () {
    model = await openOrSkip(this, SMALL);
  });

  it(`ends only valid answers, over ${SCHEMAS.length} schemas with ${SEEDS} seeds each`, () =>
    onNodes(model, 2, { weights: 'q8_0' }, async (client) => {
      let stopped = 0;
      for (const { name, schema, type } of SCHEMAS) {
        const [grammar, validate] = [ofSchema(schema), validatorOf(schema)];
        const answerFor = (_, seed) =>
          client
            .generate(`Give a short example of "${name}" as JSON.`, {
              grammar,
              temperature: 1,
              seed,
              maxTokens: MAX_TOKENS,
            })
            .complete();
        const answers = await Promise.all(Array.from({ length: SEEDS }, answerFor));
        const whole = answers.filter(({ finishReason }) => finishReason === 'stop');
        for (const { text } of whole) {
          assert.ok(validate(JSON.parse(text)), `${name}: ${text}: ${JSON.stringify(validate.errors)}`);
          type?.parse(JSON.parse(text));
        }
        console.log(`      ${name}: ${whole.length} of ${SEEDS} ended, such as ${whole[0]?.text.replace(/\s+/g, ' ')}`);
        stopped += whole.length;
      }
      console.log(`      ${stopped} of ${SEEDS * SCHEMAS.length} ended within ${MAX_TOKENS} tokens, and all are valid`);
      assert.ok(stopped > (SEEDS * SCHEMAS.length) / 2);
    }));
});
