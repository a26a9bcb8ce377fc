import assert from 'node:assert/strict';
import { openCheckpoint } from 'sepal/model';
import { checkDraft } from '#lib/model/steps/draft-model/check.js';
import { DraftModel } from '#lib/model/steps/draft-model/model.js';
import { CACHE_TOKENS, MAX_SESSIONS, SESSION_TOKENS } from '#lib/model/steps/draft-model/sizes.js';
import { modelNamed } from '../../architectures/models.js';
import { writeModel } from '../../architectures/write.js';
import { Models, withTokens } from '../../support/models.js';
import { refusal, useScratch } from '../checkpoint/support.js';
import { localBlocks, localLayers } from '../support/local.js';
import { assertSame } from '../support/values.js';
import { loadSteps } from './support.js';

const text = (length, seed = 0) => Array.from({ length }, (_, i) => 32 + ((i * i + 7 * seed) % 91));

describe('A draft model', () => {
  const scratch = useScratch();
  const models = new Models();
  const gguf = (name) => openCheckpoint(writeModel(scratch.path(`${name}.gguf`), modelNamed(name))[0]);
  const opened = [];
  afterEach(async () => {
    for (const each of opened.splice(0)) await each.close();
    await models.remove();
  });

  async function load(draft) {
    const steps = await loadSteps(await models.make({ num_hidden_layers: 1 }), { draft });
    const model = new DraftModel(steps.life.steps.draft);
    const [blocks, outer] = [await localBlocks(draft), await localLayers(draft)];
    opened.push({ close: () => model[Symbol.dispose]() }, steps, blocks, outer);
    return {
      model,
      cachedTokens: steps.draftCacheTokens,
      /** Steps until it has logits. `reads` has the tokens of each step. */
      read: (session, tokens, drafts = []) => {
        for (const reads = []; ;) {
          const step = model.step(session, tokens, drafts);
          reads.push(step.tokens);
          if (step.logits) return { reads, logits: step.logits };
        }
      },
      expected: (tokens) => {
        const hidden = blocks.run(blocks.open(), { hidden: outer.layers.embed(tokens) });
        return outer.layers.project([hidden.slice(-draft.config.hiddenSize)])[0];
      },
    };
  }

  for (const [what, make] of Object.entries({
    safetensors: () => models.make({ num_hidden_layers: 2 }),
    'tied safetensors': () => models.make({ num_hidden_layers: 2, tie_word_embeddings: true }),
    'a GGUF': () => gguf('llama'),
  })) {
    it(`from ${what} reads a slice at a time, and rewinds after wrong drafts`, async () => {
      const { read, expected } = await load(await make());
      const tokens = text(100);
      for (const [more, drafts, reads] of [
        [[], [], [64, 36]],
        [[], [50], [1]],
        [[], [50, 51], [1]],
        [[50, 60], [], [1]],
        [[61, 62, 63], [], [3]],
        [[], [], [1]],
      ]) {
        tokens.push(...more);
        const step = read(1, tokens, drafts);
        assert.deepEqual(step.reads, reads);
        assertSame(step.logits, expected([...tokens, ...drafts]));
      }
    });
  }

  it('starts near the end of a long session, and again once it has outgrown its context', async () => {
    const { read, expected, cachedTokens } = await load(await models.make({ max_position_embeddings: 128 }));
    const tokens = text(1000);
    assertSame(read(1, tokens).logits, expected(tokens.slice(-32)));
    for (let i = 0; i < 96; i++) assert.deepEqual(read(1, (tokens.push(40 + i), tokens)).reads, [1]);
    assert.equal(cachedTokens(), 128);
    tokens.push(33);
    assertSame(read(1, tokens).logits, expected(tokens.slice(-32)));
    assert.equal(cachedTokens(), 32);
  });

  it('forgets the sessions that it has used least, and holds nothing once all are released', async () => {
    const { model, read, expected, cachedTokens } = await load(await models.make({ num_hidden_layers: 1 }));
    for (let session = 0; session < 50; session++) {
      read(session, text(session < 10 ? 2 * SESSION_TOKENS : 3, session));
      assert.ok(cachedTokens() <= CACHE_TOKENS && model.sessions.length <= MAX_SESSIONS);
    }
    assert.deepEqual(read(49, text(4, 49)).reads, [1]);
    assertSame(read(10, text(4, 10)).logits, expected(text(4, 10)));
    for (let session = 0; session < 50; session++) model.release(session);
    assert.deepEqual([cachedTokens(), model.sessions], [0, []]);
  });

  it('may have more unused rows than the large model, or fewer', async () => {
    const [plain, padded] = [await models.make(), await models.make({ vocab_size: 320 })];
    await checkDraft(plain, padded, {});
    await checkDraft(padded, plain, {});
    assert.equal((await load(plain)).read(1, [40, 319]).logits.length, 288);
  });

  it('is refused for another vocabulary, with the first token that differs', async () => {
    const other = await models.make({}, { 'tokenizer.json': withTokens({ b: 'bee' }, false) });
    await assert.rejects(
      checkDraft(await models.make(), other, {}),
      refusal('INVALID_ARGUMENT', 'vocabulary', 'token 98', 'bee'),
    );
    const short = await models.make({ vocab_size: 128, eos_token_id: 1 });
    await assert.rejects(
      checkDraft(await models.make(), short, {}),
      refusal('INVALID_ARGUMENT', '128 tokens, not 288'),
    );
  });

  it('is refused if it or the large model cannot rewind', async () => {
    const pair = [await gguf('llama'), await gguf('qwen35moe')];
    for (const [model, draft] of [pair, pair.toReversed()]) {
      await assert.rejects(
        checkDraft(model, draft, {}),
        refusal('INVALID_ARGUMENT', 'qwen35moe.gguf has a recurrent state'),
      );
    }
  });
});
