import assert from 'node:assert/strict';
import fc from 'fast-check';
import { hasRoomFor } from '#lib/swarm/rules/capacity.js';
import { Placement } from '#lib/swarm/rules/placement.js';
import { blocksOf, countHolders, showRanges, sizeOf } from '#lib/swarm/rules/ranges.js';
import { missingBytes } from '#lib/swarm/rules/shortfall.js';
import { member, seeded } from './support.js';
import { Swarm } from './swarm.js';

const [MINUTE, MB] = [60_000, 2 ** 20];
const numRuns = Number(process.env.SEPAL_RUNS ?? 15);
const check = (arbitrary, test) => fc.assert(fc.property(arbitrary, test), { numRuns });

const room = (blocks, withHead = blocks) => ({ blocks, withHead });

describe('A node that chooses how many blocks it takes', () => {
  const free = (blocks, more) => member(blocks, blocks, { capacity: room(12), speed: 1, ...more });
  const chain = (...ranges) => ranges.map((blocks) => free(blocks));

  function choice(capacity, speed, others, cuts) {
    const self = { peerId: 'new', state: 'joining', pinned: false, capacity, speed };
    const placement = new Placement({ modelBlocks: 30, size: capacity.withHead, cuts });
    return showRanges(placement.decide(self, others, 0).blocks);
  }

  it('takes no more than is missing', () => {
    assert.equal(choice(room(20), 1, chain('0:12', '12:24')), '24:30');
    assert.equal(choice(room(20), 1, chain('0:12', '18:30')), '12:18');
  });

  it('needs room for the head only with the last block', () => {
    assert.equal(choice(room(12, 4), 1, []), '0:12');
    assert.equal(choice(room(12, 4), 1, [free('0:20', { pinned: true })]), '20:29');
  });

  it('also takes the blocks of clearly slower nodes, and ends where one of them starts', () => {
    assert.equal(choice(room(20), 1.8, chain('0:12', '12:24')), '24:30');
    assert.equal(choice(room(20), 2, chain('0:12', '12:24')), '10:30');
    assert.equal(choice(room(20), 2, [free('0:12', { speed: 2 }), free('12:24')]), '12:30');
    assert.equal(choice(room(20), 2, chain('6:18', '18:30')), '0:18');
    assert.equal(choice(room(20), 2, [member('fixed', '0:24')]), '24:30');
  });

  it('takes a whole model that fits, unless it would take work from a faster node', () => {
    assert.equal(choice(room(30), 1, chain('0:12')), '0:30');
    assert.equal(choice(room(30), 0.5, chain('0:12')), '12:30');
    assert.equal(choice(room(30), 0.5, chain('0:12', '12:24', '24:30')), '0:30');
  });

  it('stands by for the weakest node of a covered model, or for its last blocks', () => {
    const others = [free('0:12'), free('12:24', { throughput: 50 }), free('24:30')];
    assert.equal(choice(room(15), 1, others), '12:24');
    assert.equal(choice(room(8), 1, others), '16:24');
    assert.equal(choice(room(15, 10), 1, chain('0:30')), '20:30');
  });

  it('keeps to the cuts, whose parts can differ in length', () => {
    assert.equal(choice(room(17, 12), 1, [], [0, 6, 12, 18, 30]), '0:12');
    assert.equal(choice(room(20, 12), 1, [member('fixed', '0:18')], [0, 6, 12, 18, 30]), '18:30');
    assert.equal(choice(room(12, 10), 1, [member('fixed', '0:2')], [0, 2, 10, 20, 30]), '2:10');
  });

  it('leaves a gap to a faster spare, and grows into it if there is no spare', () => {
    const decisions = (members) =>
      members.map((self) => {
        const { blocks } = new Placement({ modelBlocks: 30, size: 12 }).decide(self, members, 0);
        return blocks ? showRanges(blocks) : 'stay';
      });
    const twin = free('0:12', { peerId: 'fast', speed: 2 });
    assert.deepEqual(decisions([free('0:12'), twin, free('12:24')]), ['stay', '18:30', 'stay']);
    const roomy = { capacity: room(15) };
    assert.deepEqual(decisions([free('0:10', roomy), free('20:30', roomy)]), ['0:15', '15:30']);
    const [slow, fast] = [1, 4].map((speed) => ({ capacity: room(20), speed }));
    assert.deepEqual(decisions([free('0:10', slow), free('20:30', fast)]), ['stay', '10:30']);
    assert.deepEqual(decisions([free('0:10', fast), free('20:30', slow)]), ['0:20', 'stay']);
  });
});

/** The head takes the room of `head` blocks on each of them. The model is 30% to 120% of what they can hold. */
const machines = (speed, { most = 100, maxLength = 8 } = {}) =>
  fc
    .record({
      seed: fc.integer(),
      head: fc.nat(3),
      percent: fc.oneof(fc.constant(100), fc.integer({ min: 30, max: most })),
      nodes: fc.array(
        fc.record({
          withHead: fc.integer({ min: 1, max: 12 }),
          speed,
          afterMs: fc.oneof(fc.constant(0), fc.nat(4_000), fc.nat(MINUTE)),
        }),
        { minLength: 2, maxLength },
      ),
    })
    .map(({ seed, head, percent, nodes }) => ({
      seed,
      modelBlocks: Math.ceil((nodes.reduce((sum, { withHead }) => sum + withHead + head, -head) * percent) / 100),
      nodes: nodes.map(({ withHead, ...node }) => ({ ...node, capacity: room(withHead + head, withHead) })),
    }));

const anySpeed = fc.integer({ min: 10, max: 1_000 });

/** The rules' own arithmetic aside: all but one node hold their most, and that one has the head. */
const isEnough = (nodes, modelBlocks) =>
  nodes.some(
    (last) => nodes.reduce((sum, node) => sum + node.capacity[node === last ? 'withHead' : 'blocks'], 0) >= modelBlocks,
  );

/**
 * Each joins `afterMs` after the one before. By default only missing blocks make a node move, and news takes under a
 * second, so that a proposal and the choice of a node that missed it both arrive within the proposer's wait.
 */
function join({ seed, modelBlocks, nodes }, options) {
  const swarm = new Swarm({
    modelBlocks,
    random: seeded(seed),
    cooldownMs: Infinity,
    freshMs: 1_000,
    eager: true,
    ...options,
  });
  for (const node of nodes) {
    swarm.run(node.afterMs);
    swarm.add(node);
  }
  swarm.run(2 * MINUTE);
  return swarm;
}

function assertSound({ members, moves }, modelBlocks) {
  assert.ok(members.every(({ capacity, blocks }) => !capacity || hasRoomFor(capacity, blocks, modelBlocks)));
  assert.ok(!moves.some(({ brokeModel }) => brokeModel));
}

describe('A swarm of 2 to 8 nodes that choose how many blocks they take', () => {
  it('covers the model exactly when their memory allows, in any order and at any pace, and nobody moves', () => {
    check(machines(anySpeed, { most: 120 }), (layout) => {
      const swarm = join(layout);
      assert.equal(swarm.isCovered, isEnough(layout.nodes, layout.modelBlocks));
      assert.deepEqual(swarm.moves, []);
      assertSound(swarm, layout.modelBlocks);
    });
  });

  it('ends each range where another starts, so that a route can use all of it, spare nodes included', () => {
    check(machines(fc.constant(100)), (layout) => {
      fc.pre(layout.nodes.every(({ capacity }) => capacity.withHead < layout.modelBlocks));
      // Spare nodes that come at once can only guess at each other's ranges.
      const nodes = layout.nodes.map((node) => ({ ...node, afterMs: 10_000 }));
      const ranges = join({ ...layout, nodes }).members.map(({ blocks }) => blocks);
      const joints = [layout.modelBlocks, ...ranges.map(({ start }) => start)];
      assert.ok(
        ranges.every(({ end }) => joints.includes(end)),
        showRanges(...ranges),
      );
    });
  });

  it('loads no block twice among equally fast nodes that are all needed', () => {
    check(machines(fc.constant(100)), (layout) => {
      const { nodes, modelBlocks } = layout;
      fc.pre(nodes.every((_, index) => !isEnough(nodes.toSpliced(index, 1), modelBlocks)));
      const loaded = join(layout).members.reduce((sum, { blocks }) => sum + sizeOf(blocks), 0);
      assert.equal(loaded, modelBlocks);
    });
  });

  it('leaves no block to a slow node while the fast node after it has room', () => {
    check(machines(fc.constantFrom(100, 1_000)), ({ modelBlocks, ...layout }) => {
      const { nodes, members } = join({ modelBlocks, ...layout });
      const fast = members.filter((_, index) => nodes[index].speed === 1_000);
      const counts = countHolders(
        fast.map(({ blocks }) => blocks),
        modelBlocks,
      );
      for (const { capacity, blocks } of fast) {
        const isFull = !hasRoomFor(capacity, { start: blocks.start - 1, end: blocks.end }, modelBlocks);
        assert.ok(blocks.start === 0 || counts[blocks.start - 1] > 0 || isFull, showRanges(blocks));
      }
    });
  });

  it('heals after a node dies exactly when the rest have the memory', () => {
    check(fc.tuple(machines(anySpeed), fc.nat(7)), ([layout, victim]) => {
      const swarm = join(layout, { cooldownMs: 10_000, freshMs: 2_000 });
      swarm.kill(swarm.nodes[victim % swarm.nodes.length]);
      swarm.run(6 * MINUTE);
      assert.equal(swarm.isCovered, isEnough(swarm.members, layout.modelBlocks));
      assertSound(swarm, layout.modelBlocks);
    });
  });

  it('covers the model together with nodes of a fixed size, and does not flap', () => {
    check(machines(anySpeed), ({ modelBlocks, seed, nodes }) => {
      const mixed = nodes.map(({ capacity, ...node }, index) =>
        index % 2 ? { ...node, size: Math.min(capacity.blocks, modelBlocks) } : { ...node, capacity },
      );
      const swarm = join({ modelBlocks, seed, nodes: mixed }, { cooldownMs: 10_000 });
      swarm.run(10 * MINUTE);
      assert.ok(swarm.isCovered);
      assertSound(swarm, modelBlocks);
      const trips = swarm.moves.map(({ peerId, from, to }) => `${peerId} ${showRanges(from, to)}`);
      assert.equal(new Set(trips).size, trips.length);
      assert.ok(trips.length <= 2 * nodes.length, `${trips.length} moves`);
    });
  });

  it('is covered by one more node with the memory that is said to be missing, and by none with less', () => {
    check(machines(anySpeed, { maxLength: 5 }), (layout) => {
      const { modelBlocks, nodes } = layout;
      const { blocks, withHead } = nodes[0].capacity;
      // A block is 1 MB.
      const capacityOf = (bytes) => room(bytes / MB, bytes / MB - (blocks - withHead));
      const nodeWith = (bytes) =>
        capacityOf(bytes).withHead < 1 ? undefined : { peerId: '', state: 'joining', capacity: capacityOf(bytes) };
      const rest = { ...layout, nodes: nodes.slice(1) };
      const bytes = missingBytes(join(rest).members, blocksOf({ start: 0, end: modelBlocks + 1 }), nodeWith);
      const isCoveredWith = (more) => join({ ...rest, nodes: [...rest.nodes, { afterMs: MINUTE, ...more }] }).isCovered;
      assert.equal(bytes === 0, isEnough(rest.nodes, modelBlocks));
      if (bytes === 0) return;
      assert.ok(isCoveredWith({ capacity: capacityOf(bytes) }));
      if (nodeWith(bytes - MB)) assert.ok(!isCoveredWith({ capacity: capacityOf(bytes - MB) }));
    });
  });
});
