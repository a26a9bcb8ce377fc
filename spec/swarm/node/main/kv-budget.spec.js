import assert from 'node:assert/strict';
import fc from 'fast-check';
import { KvBudget } from '#lib/swarm/node/main/kv-budget.js';
import { seeded } from '../../../support/seed.js';

const BUDGET = 12;
const LIMITS = { kvBudgetBytes: BUDGET, maxSessions: 12, maxPeerSessions: 12 };

/** An answer that grows by a byte a step on each of its nodes, and starts over where it was when it is preempted. */
class Answer {
  length = 1;
  pauses = 0;
  #claims = [];
  #unanswered = 0;

  constructor({ peerId, finalLength }, sinceMs, budgets) {
    Object.assign(this, { peerId, finalLength, sinceMs, budgets });
  }

  get isDone() {
    return this.length > this.finalLength;
  }

  step() {
    if (this.preempted) {
      this.pauses++;
      return this.#close();
    }
    if (this.#unanswered > 0) return;
    if (this.#claims.length > 0 && ++this.length > this.finalLength) return this.#close();
    this.#unanswered = this.budgets.length;
    for (const [i, budget] of this.budgets.entries()) {
      const seniority = { sinceMs: this.sinceMs, kept: false };
      this.#claims[i] ??= { peerId: this.peerId, seniority, preempt: () => (this.preempted = true) };
      const answer = (refusal) => assert.ifError(refusal) ?? this.#unanswered--;
      budget.ask(this.#claims[i], { bytes: this.length, waits: true, answer });
    }
  }

  #close() {
    this.#claims.splice(0).forEach((claim, i) => this.budgets[i].release(claim));
    [this.preempted, this.#unanswered] = [false, 0];
  }
}

describe('the KV budget', () => {
  it('finishes every answer that fits alone, on any nodes and in any order, and never pauses the oldest', () => {
    const answer = fc.record({
      peerId: fc.constantFrom('a', 'b', 'c'),
      finalLength: fc.integer({ min: 1, max: BUDGET }),
      nodes: fc.shuffledSubarray([0, 1, 2], { minLength: 1 }),
    });
    fc.assert(
      fc.property(fc.array(answer, { minLength: 1, maxLength: 12 }), fc.nat(), (plans, seed) => {
        const random = seeded(seed);
        const budgets = [75, 50, 10].map((maxPeerKvPercent) => new KvBudget({ ...LIMITS, maxPeerKvPercent }));
        const all = plans.map(
          (plan, i) =>
            new Answer(
              plan,
              i,
              plan.nodes.map((node) => budgets[node]),
            ),
        );
        for (let steps = 0, left; (left = all.filter(({ isDone }) => !isDone)).length > 0; steps++) {
          assert.ok(steps < 20_000, 'Some answers never finish');
          left[Math.floor(random() * left.length)].step();
          assert.ok(budgets.every(({ usedBytes }) => usedBytes <= BUDGET));
        }
        assert.equal(all[0].pauses, 0);
        assert.ok(budgets.every(({ usedBytes, waiting }) => usedBytes === 0 && waiting === 0));
      }),
      { numRuns: 500 },
    );
  });
});
