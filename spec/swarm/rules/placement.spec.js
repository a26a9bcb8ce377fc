import assert from 'node:assert/strict';
import { Placement } from '#lib/swarm/rules/placement.js';
import { showRanges } from '#lib/swarm/rules/ranges.js';
import { member, range } from './support.js';

const placement = (modelBlocks, size = 10) => new Placement({ modelBlocks, size, cooldownMs: 60_000, random: () => 0 });
const newcomer = (peerId, next) =>
  member(peerId, undefined, { state: 'joining', throughput: undefined, next: next && range(next) });
const proposing = (self, next) => ({ ...self, next: range(next) });
const show = ({ action, blocks }) => (blocks ? `${action} ${showRanges(blocks)}` : action);

/** What a node decides once its proposal has had time to spread. */
function confirm(modelBlocks, self, others, afterMs = 2_000) {
  const rules = placement(modelBlocks);
  assert.equal(rules.decide(self, others, 0).action, 'stay');
  return rules.decide(self, others, afterMs);
}

describe('Placement', () => {
  describe('of a new node', () => {
    it('does not wait when it is alone, or takes the whole model', () => {
      assert.equal(show(placement(30).decide(newcomer('a'), [], 0)), 'move 0:10');
      assert.equal(show(placement(30, 99).decide(newcomer('a'), [member('b', '0:5')], 0)), 'move 0:30');
    });

    it('proposes the weakest blocks, and takes them once that has had time to spread', () => {
      const others = [member('b', '0:10'), member('c', '10:20', { throughput: 20 }), member('d', '20:30')];
      const rules = placement(30);
      assert.equal(show(rules.decide(newcomer('a'), others, 0)), 'propose 10:20');
      assert.deepEqual(rules.decide(newcomer('a', '10:20'), others, 500), { action: 'stay', againInMs: 1_500 });
      const { action, reason } = rules.decide(newcomer('a', '10:20'), others, 2_000);
      assert.deepEqual([action, reason], ['move', 'The swarm is weakest in blocks 10:20.']);
    });

    it('fills a gap itself, so that it and a node that serves never leave the gap to each other', () => {
      const serving = member('a', '0:10');
      assert.equal(show(placement(20).decide(serving, [newcomer('b', '10:20')], 0)), 'stay');
      assert.equal(show(confirm(20, newcomer('b', '10:20'), [proposing(serving, '10:20')])), 'move 10:20');
    });

    it('spreads the throughput of a node over its blocks', () => {
      const others = [member('b', '0:10'), member('c', '10:40', { throughput: 200 })];
      assert.equal(show(placement(40).decide(newcomer('a'), others, 0)), 'propose 10:20');
    });

    it('counts nodes that load or move where they will be, and those that leave not at all', () => {
      const others = [
        member('b', '0:10', { state: 'joining' }),
        member('c', '20:30', { state: 'draining', next: range('10:20') }),
        member('d', '20:30', { state: 'draining' }),
      ];
      assert.equal(show(placement(30).decide(newcomer('a'), others, 0)), 'propose 20:30');
    });

    it('finds its place in one round when all proposed the same range', () => {
      const all = ['a', 'b', 'c'].map((peerId) => newcomer(peerId, '0:10'));
      const decisions = all.map((self) => show(confirm(30, self, all)));
      assert.deepEqual(decisions, ['move 0:10', 'propose 10:20', 'propose 20:30']);
    });

    it('is not misled by ranges outside the model or by absurd throughput', () => {
      const others = [member('b', '0:10', { throughput: 1e308 }), member('c', '10:4000'), member('d', '0:10')];
      assert.equal(show(placement(20).decide(newcomer('a'), others, 0)), 'propose 10:20');
    });
  });

  describe('of a node that serves', () => {
    const a = member('a', '0:10');
    const lopsided = [member('b', '0:10'), member('c', '10:20', { throughput: 10 })];

    it('moves to a clear bottleneck, and says why', () => {
      assert.equal(show(placement(20).decide(a, lopsided, 0)), 'propose 10:20');
      const { action, reason } = confirm(20, proposing(a, '10:20'), lopsided);
      assert.equal(action, 'move');
      assert.match(reason, /^Block 10 .* from 1 to 11 tokens a second/);
    });

    it('stays when noise could explain the difference, or when it would add next to nothing', () => {
      const noisy = [member('b', '0:10', { throughput: 129 }), member('c', '10:20', { throughput: 71 })];
      assert.equal(show(placement(20).decide(a, noisy, 0)), 'stay');
      assert.equal(show(placement(20).decide({ ...a, throughput: 1 }, lopsided, 0)), 'stay');
    });

    it('stays when it is pinned, even with blocks missing', () => {
      assert.equal(show(placement(30).decide({ ...a, pinned: true }, lopsided, 0)), 'stay');
    });

    it('does not leave its blocks to a node that is still loading them', () => {
      assert.equal(show(placement(20).decide(a, [{ ...lopsided[0], state: 'joining' }, lopsided[1]], 0)), 'stay');
    });

    it('lets only one of the last two holders go, and only once the other has withdrawn', () => {
      for (const rest of [[lopsided[1]], []]) {
        const [first, second] = [a, lopsided[0]].map((self) => proposing(self, '10:20'));
        assert.equal(show(confirm(20, first, [second, ...rest])), 'stay');
        assert.equal(show(confirm(20, first, [second, ...rest], 10_000)), 'withdraw');
        assert.equal(show(confirm(20, second, [first, ...rest])), 'withdraw');
        assert.equal(show(confirm(20, first, [lopsided[0], ...rest])), 'move 10:20');
      }
    });

    it('withdraws when another node has filled the gap', () => {
      const others = [member('b', '0:10'), member('c', '10:20', { state: 'joining' })];
      assert.equal(show(confirm(20, proposing(a, '10:20'), others)), 'withdraw');
    });

    it('keeps a cooldown from when it came online, unless blocks are missing', () => {
      const after = (others, ms) => {
        const rules = placement(20);
        rules.decide(newcomer('a'), [], 0);
        rules.decide(a, lopsided, 500_000);
        return show(rules.decide(a, others, 500_000 + ms));
      };
      assert.equal(after(lopsided, 59_999), 'stay');
      assert.equal(after(lopsided, 60_000), 'propose 10:20');
      assert.equal(after(lopsided.slice(0, 1), 1), 'propose 10:20');
    });

    it('shifts over when that covers the model, but leaves it to a spare node if there is one', () => {
      const all = [a, member('b', '5:15'), member('c', '20:30')];
      const decisions = (members) => members.map((self) => show(placement(30).decide(self, members, 0)));
      assert.deepEqual(decisions(all), ['stay', 'propose 10:20', 'stay']);
      assert.deepEqual(decisions([...all, member('d', '20:30')]).slice(0, 2), ['stay', 'stay']);
    });

    it('does not trade one gap for another when the nodes are too few', () => {
      assert.equal(show(placement(30).decide(a, [member('b', '20:30')], 0)), 'stay');
    });
  });

  it('refuses bad options', () => {
    assert.throws(() => placement(30, 0), { code: 'INVALID_ARGUMENT', message: /size/ });
    assert.throws(() => new Placement({ modelBlocks: 4, size: 2, settleMs: -1 }), { message: /settleMs/ });
  });
});
