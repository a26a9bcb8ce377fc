import assert from 'node:assert/strict';
import { Sampler } from '#lib/model/head/sampler.js';
import { checkSampling } from '#lib/model/sampling.js';

const PROBABILITIES = [0.15, 0.5, 0.05, 0.3];
const logits = () => Float32Array.from(PROBABILITIES, Math.log);

function draw(options, count) {
  const sampler = new Sampler(checkSampling(options));
  return Array.from({ length: count }, () => sampler.choose(logits()));
}

describe('The sampler', () => {
  for (const [options, weights] of [
    [{}, [0, 1, 0, 0]],
    [{ temperature: 1e-320 }, [0, 1, 0, 0]],
    [{ temperature: 1 }, PROBABILITIES],
    [{ temperature: 0.5 }, PROBABILITIES.map((p) => p * p)],
    [{ temperature: 1, topP: 0.81 }, [0.15, 0.5, 0, 0.3]],
    [{ temperature: 1, topP: 0.79 }, [0, 0.5, 0, 0.3]],
    [{ temperature: 1, topP: 0 }, [0, 1, 0, 0]],
    [{ temperature: 1, topK: 1 }, [0, 1, 0, 0]],
    [{ temperature: 1, topK: 3 }, [0.15, 0.5, 0, 0.3]],
    [{ temperature: 1, topK: 2, topP: 0.6 }, [0, 1, 0, 0]],
    [{ temperature: 1, topK: 1e9, minP: 0.29 }, [0.15, 0.5, 0, 0.3]],
    [{ temperature: 0.5, minP: 0.29 }, [0, 0.25, 0, 0.09]],
  ]) {
    it(`draws from the right distribution with ${JSON.stringify(options)}`, () => {
      const ids = draw({ ...options, seed: 1 }, 5000);
      const total = weights.reduce((a, b) => a + b);
      weights.forEach((weight, id) => {
        const share = ids.filter((each) => each === id).length / ids.length;
        assert.ok(Math.abs(share - weight / total) <= (weight && 0.025), `Token ${id} has a share of ${share}`);
      });
    });
  }

  it('repeats itself only for the same seed', () => {
    const run = (seed) => draw({ temperature: 1, seed }, 100);
    assert.deepEqual(run(0), run(0));
    assert.notDeepEqual(run(0), run(2 ** 32));
    assert.notDeepEqual(run(), run());
  });

  it('draws by the position, whatever was drawn before', () => {
    const options = { temperature: 1, seed: 1 };
    const later = new Sampler(options, new Array(40).fill(0));
    assert.deepEqual(
      Array.from({ length: 60 }, () => later.choose(logits())),
      draw(options, 100).slice(40),
    );
  });

  it('tells what it would choose after some drafts, and is left as it was', () => {
    const options = { temperature: 1, seed: 1, frequencyPenalty: 0.5 };
    const [ids, sampler] = [draw(options, 30), new Sampler(options)];
    assert.deepEqual(
      ids.map((_, i) => sampler.peek(logits(), ids.slice(0, i))),
      ids,
    );
    assert.deepEqual(
      ids.map(() => sampler.choose(logits())),
      ids,
    );
  });

  it('mostly draws the same token from similar distributions, however flat', () => {
    const sampler = () => new Sampler({ temperature: 1, seed: 1 });
    const [one, other] = [sampler(), sampler()];
    const flat = () => new Float32Array(1000);
    const same = Array.from({ length: 500 }, () => one.choose(flat()) === other.choose(flat().fill(-Infinity, 0, 100)));
    assert.ok(same.filter(Boolean).length > 425, 'They share 90% of their mass');
  });

  it('penalises presence once, and frequency each time', () => {
    assert.deepEqual(draw({ presencePenalty: 1 }, 5), [1, 3, 1, 1, 1]);
    assert.deepEqual(draw({ frequencyPenalty: 1 }, 5), [1, 3, 1, 0, 3]);
  });

  it('draws from exactly the top k of a large vocabulary', () => {
    const all = Float32Array.from({ length: 1000 }, (_, i) => ((i * 367) % 1000) / 1000);
    const sampler = new Sampler({ temperature: 1, topK: 7, seed: 1 });
    const drawn = new Set(Array.from({ length: 200 }, () => Math.round(1000 * all[sampler.choose(all.slice())])));
    assert.deepEqual(drawn, new Set([993, 994, 995, 996, 997, 998, 999]));
  });

  it("penalises repeating the prompt's tokens and its own, whatever the logit's sign", () => {
    for (const all of [
      [4, 3, 2.5],
      [-2, -3, -3.5],
    ]) {
      const sampler = new Sampler({ repetitionPenalty: 2 }, [0]);
      assert.deepEqual(
        [1, 2, 3].map(() => sampler.choose(Float32Array.from(all))),
        [1, 2, 0],
      );
    }
  });

  it('penalises only the tokens within the repetition window', () => {
    const chosen = (repetitionWindow) =>
      new Sampler({ repetitionPenalty: 2, repetitionWindow }, [2, 1, 0]).choose(Float32Array.of(5, 4, 3.5, 3));
    assert.deepEqual([0, 1, 2, 3, -1].map(chosen), [0, 1, 2, 3, 3]);
  });

  it("gives the model's own logprobs, whatever steers the choice", () => {
    const logprobs = [];
    const rules = { bias: [[2, 100]], logprobs: 3 };
    new Sampler({ temperature: 0.5, repetitionPenalty: 2 }, [1], rules).choose(
      logits().map((each) => each + 7),
      logprobs,
    );
    const entries = [logprobs[0], ...logprobs[0].top];
    assert.deepEqual(
      entries.map(({ id }) => id),
      [2, 1, 3, 0],
    );
    for (const { id, logprob } of entries) assert.ok(Math.abs(Math.exp(logprob) - PROBABILITIES[id]) < 1e-6);
  });

  it('refuses logits that are not finite', () => {
    for (const bad of [NaN, Infinity]) {
      assert.throws(() => new Sampler({}).choose(Float32Array.of(1, bad)), { code: 'BAD_OUTPUT' });
    }
  });

  it('names a bad option', () => {
    for (const bad of [{ temperature: -1 }, { temperature: '1' }, { topP: 2 }, { seed: 0.5 }, { presencePenalty: 3 }]) {
      assert.throws(() => checkSampling(bad), { status: 400, message: new RegExp(`^${Object.keys(bad)[0]} must`) });
    }
  });
});
