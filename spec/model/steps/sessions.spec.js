import assert from 'node:assert/strict';
import { closeSync, openSync, writeSync } from 'node:fs';
import { openCheckpoint } from 'sepal/model';
import { GrantTable } from '#lib/model/blocks/grants.js';
import { fetchEmbeddings } from '#lib/model/head/load.js';
import { modelNamed } from '../../architectures/models.js';
import { wholeGreedy } from '../../architectures/whole.js';
import { writeModel } from '../../architectures/write.js';
import { Models } from '../../support/models.js';
import { useScratch } from '../checkpoint/support.js';
import { noise } from '../support/values.js';
import { localSteps, promptStep } from './support.js';

const PROMPT = [84, 104, 101, 32, 115];

describe("A node's steps", () => {
  const scratch = useScratch();
  const models = new Models();
  let steps;
  afterEach(async () => {
    await steps?.close();
    steps = undefined;
    await models.remove();
  });

  for (const [name, givesLogits] of [
    ['llama', false],
    ['baichuan-32', true],
  ]) {
    it(`check the drafts of several sessions in one batch, on ${name}`, async () => {
      const [path] = writeModel(scratch.path('model.gguf'), modelNamed(name));
      const checkpoint = await openCheckpoint(path);
      assert.equal(checkpoint.config.givesLogits, givesLogits);
      const expected = wholeGreedy(path, PROMPT, 18);
      steps = await localSteps(checkpoint, { device: 'cpu' });
      // Together they have more rows than the head takes at once.
      const rightDrafts = [15, 0, 3];
      const sessions = rightDrafts.map(() => steps.open());
      steps.call(...sessions.map((session) => [session, promptStep(PROMPT)]));
      const choices = steps.call(
        ...sessions.map((session, i) => {
          const tokens = expected.slice(0, 16).map((id, at) => (at > rightDrafts[i] ? id ^ 1 : id));
          return [session, { position: PROMPT.length, tokens, sampled: 16, tokenMs: 0 }];
        }),
      );
      const after = steps.call(...sessions.map((session, i) => [session, choices[i].output.next]));
      rightDrafts.forEach((count, i) => {
        assert.deepEqual([...choices[i].output.ids, ...after[i].output.ids], expected.slice(1, count + 3));
      });
    });
  }

  it('fail only the task that has a damaged row of the embeddings', async () => {
    const checkpoint = await models.make();
    steps = await localSteps(checkpoint);
    const [alone] = steps.call([steps.open(), promptStep(PROMPT)]);
    const { path, offset } = await fetchEmbeddings(checkpoint, { weights: 'f32' });
    const file = openSync(path, 'r+');
    writeSync(file, Float32Array.of(NaN), 0, 4, offset + 7 * 4 * checkpoint.config.hiddenSize);
    closeSync(file);
    const [damaged, sound] = steps.call([steps.open(), promptStep([1, 7])], [steps.open(), promptStep(PROMPT)]);
    assert.equal(damaged.error.code, 'BAD_CHECKPOINT');
    assert.deepEqual(sound, alone);
  });

  it('fail only the task whose logits are not finite', async () => {
    steps = await localSteps(await models.make(), { start: 5 });
    const step = (hidden) => [steps.open(), { ...promptStep([1]), hidden }];
    const [alone] = steps.call(step(noise(64)));
    const [bad, sound] = steps.call(step(noise(64).fill(NaN, 0, 1)), step(noise(64)));
    assert.equal(bad.error.code, 'BAD_OUTPUT');
    assert.deepEqual(sound, alone);
  });

  it('tell the later nodes if this one allows no drafts', async () => {
    steps = await localSteps(await models.make(), { end: 2, drafts: false });
    assert.equal(steps.call([steps.open(), promptStep(PROMPT, true)])[0].output.tokenMs, null);
  });

  /** A new draft model gets a trial, whatever it costs. */
  async function draftingSession() {
    const [checkpoint, grants] = [await models.make(), new GrantTable(1)];
    steps = await localSteps(checkpoint, { draft: checkpoint, grants: grants.memory });
    const session = steps.open(grants.issue());
    grants.resize(session.grant, 2 ** 24);
    let step = promptStep(PROMPT, true);
    for (let i = 0; i < 1000 && steps.draftCacheTokens() === 0; i++) step = steps.call([session, step])[0].output.next;
    assert.ok(steps.draftCacheTokens() > 0);
    return { session, grants };
  }

  it("free the draft model's cache when a session ends", async () => {
    const { session } = await draftingSession();
    steps.release(session);
    assert.equal(steps.draftCacheTokens(), 0);
  });

  it("free the draft model's cache when a session's room is taken back", async () => {
    const { session, grants } = await draftingSession();
    grants.revoke(session.grant);
    steps.call([steps.open(), promptStep(PROMPT)]);
    assert.equal(steps.draftCacheTokens(), 0);
  });
});
