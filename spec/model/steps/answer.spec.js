// A made-up model and a made-up clock, so that every run takes the same steps.
import assert from 'node:assert/strict';
import { Sampler } from '#lib/model/head/sampler.js';
import { Answer } from '#lib/model/steps/answer.js';
import { TokenCost } from '#lib/model/steps/costs.js';
import { ModelDrafter } from '#lib/model/steps/draft-model/drafter.js';
import { DraftRecord } from '#lib/model/steps/draft-model/record.js';
import { LookupDrafter } from '#lib/model/steps/lookup.js';
import { noise } from '../support/values.js';

const VOCAB_SIZE = 24;
const PROMPT = [3, 1, 4, 1, 5];

const logitsAfter = (tokens, variant = 0) =>
  noise(VOCAB_SIZE, tokens.at(-1) + 31 * tokens.at(-2) + 1000 * variant).map((value) => 3 * value);
/** Its text hardly repeats. */
const wandering = (tokens, variant = 0) => logitsAfter(tokens, tokens.length + variant / 7);

function withoutDrafts({ sampling = {}, model = logitsAfter, length = 120 }) {
  const [sampler, tokens] = [new Sampler(sampling, PROMPT), [...PROMPT]];
  while (tokens.length < length) tokens.push(sampler.choose(model(tokens)));
  return tokens;
}

/** A node on which a step takes 100 ms, and `tokenMs` for each draft. `small` is its draft model. */
function node({ model = logitsAfter, small, tokenMs = 10, guessMs = 10, linkMs = 0, drafters } = {}) {
  const [cost, record] = [new TokenCost(), new DraftRecord()];
  const self = { ms: 0, steps: 0, drafted: 0, guesses: 0, small };
  const nowMs = () => self.ms;
  function step(_, tokens, drafts) {
    self.ms += guessMs;
    self.guesses++;
    return { tokens: 1, logits: self.small([...tokens, ...drafts]) };
  }
  const drafting = { model: { step, startTokens: 1 }, record, vocabSize: VOCAB_SIZE, nowMs };
  const draftersFor = (sampler) =>
    drafters ?? [new LookupDrafter(), ...(small ? [new ModelDrafter(drafting, 1, sampler)] : [])];

  self.answer = ({ sampling = {}, from = PROMPT, length = 120, endIds = [], drafts = true, allows = true } = {}) => {
    const settings = { sampling, promptTokens: PROMPT.length, endIds, suppressedIds: [], drafts };
    const answer = new Answer(settings, from, { cost, nowMs, stepCount: () => self.steps, draftersFor });
    const tokens = [...from];
    for (let next = { position: 0, tokens: from, sampled: 1 }; next && tokens.length < length;) {
      const { sampled } = next;
      tokens.splice(next.position, Infinity, ...next.tokens);
      const ms = 100 + tokenMs * (sampled - 1);
      cost.record(sampled, ms);
      record.rested(ms);
      self.ms += ms + linkMs;
      self.steps++;
      const logits = Array.from({ length: sampled }, (_, i) => model(tokens.slice(0, tokens.length - sampled + 1 + i)));
      const choice = answer.choose(tokens, { ...next, tokenMs: allows ? cost.ms : null }, logits, length);
      assert.deepEqual(tokens.slice(-choice.ids.length), choice.ids);
      self.drafted += choice.drafted;
      next = choice.next;
    }
    return tokens;
  };
  return self;
}

describe('An answer', () => {
  const penalties = { repetitionPenalty: 1.3, presencePenalty: 0.4, frequencyPenalty: 0.2 };
  const seeded = { temperature: 0.9, seed: 7, topP: 0.9 };

  for (const sampling of [{}, penalties, seeded, { ...seeded, ...penalties }]) {
    const expected = withoutDrafts({ sampling });

    it(`has the same tokens with any drafts, with ${JSON.stringify(sampling)}`, () => {
      const guess = (tokens, drafts) => {
        const position = tokens.length + drafts.length;
        return { id: position % 5 === 0 ? position % VOCAB_SIZE : expected[position], chance: 1 };
      };
      const bold = { observe() {}, outlook: () => ({ chance: 1, ms: 0 }), guess };
      for (const options of [{ drafters: [bold] }, { linkMs: 5000 }, { small: (tokens) => logitsAfter(tokens, 1) }]) {
        const each = node(options);
        assert.deepEqual(each.answer({ sampling }), expected);
        assert.ok(each.drafted > 0);
      }
    });

    it(`goes on the same on another node, with ${JSON.stringify(sampling)}`, () => {
      for (const length of [6, 7, 50]) {
        assert.deepEqual(node({ small: logitsAfter }).answer({ sampling, from: expected.slice(0, length) }), expected);
      }
    });

    it(`keeps every draft of a model that equals its own, with ${JSON.stringify(sampling)}`, () => {
      const drafting = node({ model: wandering, small: wandering, guessMs: 0.01 });
      const { length } = drafting.answer({ sampling });
      assert.ok(length - PROMPT.length - drafting.steps >= 0.95 * drafting.drafted && drafting.steps < 50);
    });
  }

  it('ends at an end-of-text token', () => {
    const expected = withoutDrafts({ model: wandering });
    const end = expected.findLastIndex((id, position) => expected.indexOf(id, PROMPT.length) === position);
    const tokens = node({ model: wandering, small: wandering }).answer({ endIds: [expected[end]] });
    assert.deepEqual(tokens, expected.slice(0, end + 1));
  });

  it('has no drafts if its client or a node allows none', () => {
    for (const options of [{ drafts: false }, { allows: false }]) {
      const each = node({ small: logitsAfter });
      each.answer(options);
      assert.deepEqual([each.drafted, each.guesses], [0, 0]);
    }
  });

  const useless = (tokens) => wandering(tokens, 1);
  const sometimes = (tokens) => wandering(tokens, tokens.length % 3 === 0 ? 1 : 0);
  for (const [what, options] of Object.entries({
    'the text does not repeat': {},
    'the draft model is wrong': { small: useless },
    'the draft model is as slow as the large one': { small: wandering, guessMs: 100 },
    'a draft costs as much as a step': { small: sometimes, tokenMs: 100 },
  })) {
    it(`loses under 3% where ${what}`, () => {
      const each = node({ model: wandering, tokenMs: 25, ...options });
      for (let i = 0; i < 5; i++) each.answer({ length: PROMPT.length + 400 });
      assert.ok(each.ms < 1.03 * 2000 * 100, `It took ${each.ms / 2000} ms a token`);
    });
  }

  it('finds out that a draft model has begun to pay', () => {
    const each = node({ model: wandering, small: useless, tokenMs: 25 });
    each.answer({ length: 400 });
    each.small = wandering;
    for (let i = 0; i < 2; i++) each.answer({ length: 400 });
    const before = each.steps;
    each.answer({ length: 400 });
    assert.ok(each.steps - before < 200, `It took ${each.steps - before} steps`);
  });

  it('goes on without a draft model whose logits are not finite', () => {
    const each = node({ small: () => new Float32Array(VOCAB_SIZE).fill(NaN) });
    assert.deepEqual([each.answer(), each.guesses], [withoutDrafts({}), 1]);
  });
});
