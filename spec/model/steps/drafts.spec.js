import assert from 'node:assert/strict';
import { chooseDrafts } from '#lib/model/steps/drafts.js';

/** Always guesses `id`, and counts its guesses. `sure` is the chance that it gives once it has guessed. */
function drafter({ id = 1, chance, ms = 0, sure = chance }) {
  const self = { guesses: 0, outlook: () => ({ chance, ms }), guess: () => (self.guesses++, { id, chance: sure }) };
  return self;
}

const choose = (drafters, { tokenMs = 20, ...limits } = {}) =>
  chooseDrafts(drafters, [], {
    tripMs: 100,
    checkMs: (drafts) => drafts * tokenMs,
    answers: 1,
    most: 15,
    endIds: new Set([9]),
    ...limits,
  });

describe('The choice of drafts', () => {
  it('takes none that do not pay, and does not even ask for them', () => {
    for (const each of [drafter({ chance: 0.15 }), drafter({ chance: 0.6, ms: 50 })]) {
      assert.deepEqual([choose([each]), each.guesses], [[], 0]);
    }
    assert.deepEqual(choose([drafter({ chance: 1 })], { tokenMs: 100 }), []);
  });

  it('is within 5% of the best speed, which is what its margin can cost', () => {
    for (const chance of [0.1, 0.3, 0.5, 0.7, 0.9]) {
      for (const tripMs of [30, 100, 1000]) {
        const speedWith = (count) => (1 - chance ** (count + 1)) / (1 - chance) / (tripMs + count * (20 + 5));
        const best = Math.max(...Array.from({ length: 16 }, (_, count) => speedWith(count)));
        const { length } = choose([drafter({ chance, ms: 5 })], { tripMs });
        assert.ok(speedWith(length) > 0.95 * best, `${length} drafts at a chance of ${chance} and ${tripMs} ms`);
      }
    }
  });

  it('takes more on a slow link, and fewer under load', () => {
    const count = (limits) => choose([drafter({ chance: 0.8, ms: 10 })], limits).length;
    assert.ok(count({ tripMs: 500 }) > count({}));
    assert.ok(count({}) > count({ tripMs: 160, tokenMs: 60, answers: 3 }));
    assert.equal(count({ tripMs: 400, tokenMs: 320, answers: 16 }), 0);
  });

  it('passes over a number that costs more than the next, and never ends on it', () => {
    const checkMs = (drafts) => [0, 35, 130, 110][drafts] ?? 100 * drafts;
    assert.equal(choose([drafter({ chance: 0.95 })], { checkMs }).length, 3);
    assert.equal(choose([drafter({ chance: 0.6 })], { checkMs }).length, 1);
    const two = drafter({ chance: 0.95 });
    const short = { ...two, guess: (_, drafts) => (drafts.length < 2 ? two.guess() : undefined) };
    assert.deepEqual([choose([short], { checkMs }).length, two.guesses], [1, 2]);
  });

  it('leaves out a guess that turns out to be unsure', () => {
    const unsure = drafter({ chance: 0.8, ms: 5, sure: 0.1 });
    assert.deepEqual([choose([unsure]), unsure.guesses], [[], 1]);
  });

  it('takes a free guess unless one that costs is likelier by enough', () => {
    const first = (chance) => choose([drafter({ id: 1, chance: 0.7, ms: 10 }), drafter({ id: 2, chance })])[0];
    assert.deepEqual([first(0.3), first(0.65), first(0.9)], [1, 2, 2]);
  });

  it('asks the next drafter if the best has no guess after all', () => {
    const silent = { outlook: () => ({ chance: 0.9, ms: 1 }), guess: () => undefined };
    assert.equal(choose([silent, drafter({ id: 2, chance: 0.5 })])[0], 2);
  });

  it('stops at its limit, and before an end-of-text token', () => {
    assert.deepEqual(
      [3, 0, -1].map((most) => choose([drafter({ chance: 1 })], { most }).length),
      [3, 0, 0],
    );
    assert.deepEqual(choose([drafter({ id: 9, chance: 1 })]), []);
  });
});
