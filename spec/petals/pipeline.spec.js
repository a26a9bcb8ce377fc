import assert from 'node:assert/strict';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import { Pipeline } from '#lib/petals/client/pipeline.js';

const FRAME_TOKENS = 4;

/** A block's output for a token depends on every token before it, so a lost or doubled step shows. */
const block = (cache, value) => (cache.reduce((sum, each) => (3 * sum + each) % 9973, value) + 1) % 9973;

/** A session on a node, with the pool's rule for step ids. Its messages wait in `world.wires`, each in order. */
class FakeHop {
  count = 0;
  next;

  constructor(world, blocks) {
    Object.assign(this, { world, caches: Array.from({ length: blocks }, () => []) });
    world.wires.push((this.steps = []), (this.pushes = []), (this.replies = []));
  }

  send(id, position, hidden) {
    this.steps.push(() => id >= this.count && this.run(id, position, hidden, false));
  }

  run(id, position, input, pushed) {
    if (this.dead) return;
    const jumped = id > this.count;
    this.count = id + 1;
    let hidden = input;
    for (const cache of this.caches) {
      assert.ok(position <= cache.length, 'a step left a gap');
      cache.length = position;
      hidden = hidden.map((value) => (cache.push(value), block(cache, value)));
    }
    const { next, world } = this;
    if (next && !jumped) this.pushes.push(() => id === next.count && next.run(id, position, hidden, true));
    this.replies.push(() => world.pipeline.receive(this, id, hidden, pushed ? crc32(input, position) : undefined));
  }
}

function alone(tokens, blocks) {
  const hop = new FakeHop({ wires: [] }, blocks + 1);
  hop.run(0, 0, Float32Array.from(tokens), false);
  return hop.caches.at(-1).at(-1);
}

function play(choices) {
  const pick = (count) => choices.next().value % count;
  const world = { wires: [] };
  const hops = [2, 3, 1].map((blocks) => new FakeHop(world, blocks));
  const pipeline = (world.pipeline = new Pipeline(hops, 1, FRAME_TOKENS));
  const link = () => pipeline.hops.forEach((hop, i) => (hop.next = pipeline.hops[i + 1]));
  const tokens = [];
  const submit = (count) => {
    const fresh = Array.from({ length: count }, () => pick(1000));
    tokens.push(...fresh);
    pipeline.submit(Float32Array.from(fresh));
  };
  const replace = () => {
    const old = pick(4) === 0 ? pipeline.hops : [pipeline.hops[pick(pipeline.hops.length)]];
    const blocks = old.reduce((sum, hop) => sum + hop.caches.length, 0);
    const sizes = blocks > 1 && pick(2) ? [1, blocks - 1] : [blocks];
    for (const hop of old) hop.dead = true;
    pipeline.replace(
      old,
      sizes.map((size) => new FakeHop(world, size)),
    );
    link();
  };
  const runUntil = (done) => {
    while (!done()) {
      if (pick(40) === 0 && world.wires.length < 60) replace();
      const busy = world.wires.filter((wire) => wire.length > 0);
      assert.ok(busy.length > 0, 'the pipeline is stuck');
      busy[pick(busy.length)].shift()();
    }
  };

  link();
  for (let turn = 0; turn < 3; turn++) {
    for (let frames = 1 + pick(6); frames > 0; frames--) submit(1 + pick(FRAME_TOKENS));
    for (let decoded = 0; decoded < 8; decoded++) {
      runUntil(() => pipeline.finished === pipeline.steps);
      assert.equal(pipeline.output[0], alone(tokens, 6));
      submit(1);
    }
    runUntil(() => pipeline.isSettled);
    assert.equal(pipeline.mismatch, undefined);
    world.pushesUsed = pipeline.pushesUsed;
    tokens.length = 1 + pick(tokens.length);
    pipeline.rewind(tokens.length);
  }
  return world.pushesUsed;
}

describe('a pipeline', () => {
  it('gives the output of one node, however copies race, nodes are replaced and turns rewind', () => {
    let pushesUsed = 0;
    const choices = fc.infiniteStream(fc.noBias(fc.nat()));
    fc.assert(
      fc.property(choices, (stream) => void (pushesUsed += play(stream))),
      { numRuns: 500 },
    );
    assert.ok(pushesUsed > 500);
  });

  const twoStages = () => {
    const hops = [{ send() {} }, { send() {} }];
    const pipeline = new Pipeline(hops, 1, FRAME_TOKENS);
    pipeline.submit(Float32Array.of(1));
    return { pipeline, hops };
  };

  it("notices a push that differs from the client's copy", () => {
    const { pipeline, hops } = twoStages();
    pipeline.receive(hops[1], 0, Float32Array.of(9), crc32(Float32Array.of(3), 0));
    pipeline.receive(hops[0], 0, Float32Array.of(2), undefined);
    assert.equal(pipeline.mismatch.code, 'PUSH_MISMATCH');
  });

  it('refuses a reply to a step that was not made, or of the wrong length', () => {
    const { pipeline, hops } = twoStages();
    assert.throws(() => pipeline.receive(hops[0], 1, Float32Array.of(2), undefined), /answers step 1/);
    assert.throws(() => pipeline.receive(hops[0], 0, Float32Array.of(2, 3), undefined), /2 values, not 1/);
  });
});
