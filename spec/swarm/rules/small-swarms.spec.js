import assert from 'node:assert/strict';
import fc from 'fast-check';
import { planCover } from '#lib/swarm/rules/cover.js';
import { countHolders, sameRange } from '#lib/swarm/rules/ranges.js';
import { seeded } from './support.js';
import { Swarm } from './swarm.js';

const MINUTE = 60_000;
const numRuns = Number(process.env.SEPAL_RUNS ?? 15);

/** 2 to 8 nodes at any places, and a model of 30% to 100% of their blocks together. */
const layouts = (pinned = fc.constant(false)) =>
  fc
    .record({
      seed: fc.integer(),
      percent: fc.oneof(fc.constant(100), fc.integer({ min: 30, max: 100 })),
      nodes: fc.array(
        fc.record({
          size: fc.integer({ min: 1, max: 12 }),
          speed: fc.integer({ min: 10, max: 1_000 }),
          place: fc.nat(1_000),
          pinned,
        }),
        { minLength: 2, maxLength: 8 },
      ),
    })
    .map(({ seed, percent, nodes }) => {
      const sizes = nodes.map(({ size }) => size);
      const modelBlocks = Math.max(...sizes, Math.floor((sizes.reduce((a, b) => a + b) * percent) / 100));
      const placed = nodes.map(({ place, ...node }) => {
        const start = place % (modelBlocks - node.size + 1);
        return { ...node, blocks: { start, end: start + node.size } };
      });
      return { seed, modelBlocks, nodes: placed };
    });

const sometimes = fc.nat(3).map((number) => number === 1);
const check = (arbitrary, test) => fc.assert(fc.property(arbitrary, test), { numRuns });

function start({ seed, modelBlocks, nodes }) {
  const swarm = new Swarm({ modelBlocks, random: seeded(seed), cooldownMs: 10_000, eager: true });
  for (const node of nodes) swarm.add(node);
  return swarm;
}

/** By trying every order of the free nodes, each put at the first open block. */
function canCover(counts, sizes) {
  const at = counts.indexOf(0);
  return (
    at < 0 || sizes.some((size, index) => canCover(counts.slice().fill(1, at, at + size), sizes.toSpliced(index, 1)))
  );
}

function isCoverable({ nodes, modelBlocks }) {
  const pins = nodes.filter(({ pinned }) => pinned).map(({ blocks }) => blocks);
  const sizes = nodes.filter(({ pinned }) => !pinned).map(({ size }) => size);
  return canCover(countHolders(pins, modelBlocks), sizes);
}

function assertHarmless(swarm) {
  assert.deepEqual(
    swarm.moves.filter(({ from, to, brokeModel }) => brokeModel || sameRange(from, to)),
    [],
  );
}

describe('A swarm of 2 to 8 nodes', () => {
  it('covers the model when its nodes start at the same moment', () => {
    check(layouts(), (layout) => {
      const swarm = start({ ...layout, nodes: layout.nodes.map(({ size, speed }) => ({ size, speed })) });
      swarm.run(3 * MINUTE);
      assert.ok(swarm.isCovered);
      assertHarmless(swarm);
    });
  });

  it('covers the model from any start if it can, around pinned nodes, and never breaks it again', () => {
    check(layouts(sometimes), (layout) => {
      const swarm = start(layout);
      swarm.run(5 * MINUTE);
      assert.equal(swarm.isCovered, isCoverable(layout));
      assertHarmless(swarm);
      for (const [index, { pinned, blocks }] of layout.nodes.entries()) {
        if (pinned) assert.deepEqual(swarm.members[index].blocks, blocks);
      }
    });
  });

  it('heals after a node dies, if the rest are enough', () => {
    check(layouts(), (layout) => {
      const swarm = start(layout);
      swarm.run(Math.abs(layout.seed) % MINUTE);
      swarm.kill(swarm.nodes[0]);
      swarm.run(5 * MINUTE);
      assert.equal(swarm.isCovered, isCoverable({ ...layout, nodes: layout.nodes.slice(1) }));
      assertHarmless(swarm);
    });
  });

  it('does not flap when every announced throughput is off by up to 30%', () => {
    check(layouts(sometimes), (layout) => {
      const swarm = start(layout);
      swarm.run(15 * MINUTE);
      const trips = swarm.moves.map(({ peerId, from, to }) => `${peerId} ${from.start} ${to.start}`);
      assert.equal(new Set(trips).size, trips.length);
      assert.ok(trips.length <= 2 * layout.nodes.length, `${trips.length} moves`);
    });
  });

  it('keeps the model whole when all the holders of some blocks want to leave them', () => {
    check(fc.tuple(fc.integer(), fc.integer({ min: 2, max: 7 })), ([seed, count]) => {
      const fast = Array.from({ length: count }, () => ({ size: 5, speed: 1_000, blocks: { start: 0, end: 5 } }));
      const slow = { size: 40, speed: 10, blocks: { start: 5, end: 45 } };
      const swarm = start({ seed, modelBlocks: 45, nodes: [...fast, slow] });
      swarm.run(2 * MINUTE);
      assertHarmless(swarm);
      assert.ok(swarm.moves.length > 0 && swarm.isCovered);
    });
  });

  it('never moves when it is evenly balanced, or one equal node short of that', () => {
    for (const starts of [
      [0, 0, 10],
      [0, 0, 10, 10],
      [0, 0, 0, 10, 10],
      [0, 0, 0, 0, 10, 10, 10],
    ]) {
      const nodes = starts.map((first) => ({ size: 10, blocks: { start: first, end: first + 10 } }));
      const swarm = start({ seed: 1, modelBlocks: 20, nodes });
      swarm.run(15 * MINUTE);
      assert.deepEqual(swarm.moves, []);
    }
  });
});

describe('A swarm with no block to spare', () => {
  it('sorts itself out when 24 nodes all took the first blocks, or any', () => {
    const random = seeded(2);
    const sizes = Array.from({ length: 24 }, (_, index) => 2 + (index % 4));
    for (const place of [() => 0, () => Math.floor(random() * 80)]) {
      const nodes = sizes.map((size) => {
        const first = place();
        return { size, blocks: { start: first, end: first + size } };
      });
      const swarm = new Swarm({ modelBlocks: 84, random });
      for (const node of nodes) swarm.add(node);
      swarm.run(4 * MINUTE);
      assert.ok(swarm.isCovered);
      assert.ok(swarm.moves.length < nodes.length, `${swarm.moves.length} moves`);
    }
  });
});

describe('planCover', () => {
  it('finds a cover exactly when there is one', () => {
    check(layouts(sometimes), (layout) => {
      const holders = layout.nodes.map((node, index) => ({ ...node, peerId: `n${index}` }));
      const cover = planCover(holders, layout.modelBlocks);
      assert.equal(cover !== undefined, isCoverable(layout));
      if (!cover) return;
      const kept = holders.filter(({ peerId, pinned }) => pinned || cover.stay.has(peerId));
      assert.ok(kept.length + cover.moves.length <= holders.length);
      assert.ok(
        !countHolders(
          [...kept.map(({ blocks }) => blocks), ...cover.moves.map(({ blocks }) => blocks)],
          layout.modelBlocks,
        ).includes(0),
      );
    });
  });
});
