import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Pipeline } from '#lib/petals/client/pipeline.js';

/** An output depends on every token before it, so a step that is lost, doubled or out of order shows. */
const mix = (cache, value) => (cache.reduce((sum, each) => (3 * sum + each) % 9973, value) + 1) % 9973;
const compute = (cache, input) => input.map((value) => (cache.push(value), mix(cache, value)));

/** Servers that run each new step id as it arrives. Streams keep their order, and pushes keep none. */
async function play(choices) {
  const pick = (count) => choices.next().value % count;
  const servers = Array.from({ length: 1 + pick(4) }, () => ({
    cache: [],
    seen: new Set(),
    requests: [],
    replies: [],
    pushes: pick(4) > 0,
  }));
  const wires = servers.flatMap(({ requests, replies }) => [requests, replies]);
  const pipeline = new Pipeline(servers.length, true, (i, ...step) => servers[i].requests.push(() => run(i, ...step)));

  function run(i, input, stepId, wasPushed = false) {
    const { cache, seen, replies, pushes } = servers[i];
    if (stepId !== undefined && seen.has(stepId)) return;
    seen.add(stepId);
    const output = compute(cache, input);
    if (pushes && stepId !== undefined && servers[i + 1]) wires.push([() => run(i + 1, output, stepId, true)]);
    replies.push(() => pipeline.receive(i, output, wasPushed));
  }

  const caches = servers.map(() => []);
  const expected = [];
  const passed = [];
  for (;;) {
    const busy = wires.filter((wire) => wire.length > 0);
    if (expected.length < 20 && (busy.length === 0 || pick(12) === 0)) {
      const input = Float32Array.from({ length: 1 + pick(3) }, () => pick(1000));
      expected.push(caches.reduce((hidden, cache) => compute(cache, hidden), input));
      passed.push(pipeline.submit(input));
    } else if (busy.length > 0) busy[pick(busy.length)].shift()();
    else break;
  }
  const steps = await Promise.all(passed);
  assert.deepEqual(
    steps.map(({ hidden }) => hidden),
    expected,
  );
  return steps.flatMap(({ pushed }) => pushed).filter(Boolean).length;
}

describe('a pipeline', () => {
  it('gives the output of one server, however the copies of its steps race', async () => {
    let pushesUsed = 0;
    const choices = fc.infiniteStream(fc.noBias(fc.nat()));
    await fc.assert(
      fc.asyncProperty(choices, async (stream) => void (pushesUsed += await play(stream))),
      { numRuns: 500 },
    );
    assert.ok(pushesUsed > 500);
  });

  const TOKEN = Float32Array.of(1);

  it('lets a step be pushed only if no other is under way, and pushes are on', () => {
    for (const pushes of [true, false]) {
      const named = [];
      const pipeline = new Pipeline(1, pushes, (_server, _hidden, stepId) => named.push(stepId !== undefined));
      for (let i = 0; i < 2; i++) void pipeline.submit(TOKEN);
      for (let i = 0; i < 2; i++) pipeline.receive(0, TOKEN, false);
      void pipeline.submit(TOKEN);
      assert.deepEqual(named, [pushes, false, pushes]);
    }
  });

  it('refuses a reply to a step that was not given, or of the wrong length', () => {
    const pipeline = new Pipeline(2, false, () => {});
    assert.throws(() => pipeline.receive(0, TOKEN, false), /not given/);
    void pipeline.submit(TOKEN);
    assert.throws(() => pipeline.receive(1, TOKEN, false), /not given/);
    assert.throws(() => pipeline.receive(0, Float32Array.of(2, 3), false), /2 values, not 1/);
  });
});
