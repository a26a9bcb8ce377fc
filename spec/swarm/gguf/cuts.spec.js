import assert from 'node:assert/strict';
import { blockBytes, headBytes, kvBytes } from 'sepal/model';
import { soak } from 'sepal/soak';
import { SwarmNode } from 'sepal/swarm';
import { sepal } from '../../cli/support.js';
import { until } from '../../support/until.js';
import { midAnswer, PROMPT, range } from '../support.js';
import { GgufSwarm, keptLog, useGgufs } from './support.js';

const RAW = { raw: true, maxTokens: 12 };

describe('a swarm of a model with few cuts', () => {
  const write = useGgufs();
  let model, swarm;
  before(async () => {
    model = await write('qwen35moe', { blocks: 12 });
    swarm = new GgufSwarm(model);
  });
  afterEach(() => swarm.close());

  const memoryFor = (blocks) =>
    blocks * (blockBytes(model.config) + 1024 * kvBytes(model.config) + model.config.stateBytes);

  it('refuses other ranges and sizes, and names the legal ones', async () => {
    const refusal = (message) => ({ code: 'INVALID_ARGUMENT', message });
    await assert.rejects(swarm.node('0:6'), refusal(/start and end at 0, 4, 8, 12/));
    await assert.rejects(swarm.node(6), refusal(/4, 8, or 12/));
    const node = await swarm.node('0:4');
    await assert.rejects(node.move(range('2:6')), refusal(/0, 4, 8, 12/));
    assert.equal(node.state, 'online');
  });

  it('takes the whole parts that fit its memory, and refuses to start without one', async () => {
    const kvBudgetBytes = memoryFor(1);
    const holding = (blocks) => ({
      kvBudgetBytes,
      maxMemoryBytes: kvBudgetBytes + headBytes(model.config) + blocks * blockBytes(model.config),
    });
    assert.deepEqual((await swarm.node(undefined, holding(7))).blocks, range('0:4'));
    await assert.rejects(swarm.node(undefined, holding(3)), { code: 'OUT_OF_MEMORY', message: /^4 of/ });
  });

  it('is shared out and repaired on the cuts, and answers as libllama does', async () => {
    const { lines, logger } = keptLog();
    const [first] = await swarm.start([4, 4, 4], { logger, drainTimeoutMs: 0 });
    assert.deepEqual(new Set(swarm.nodes.map(({ blocks }) => blocks.start)), new Set([0, 4, 8]));
    await swarm.node('8:12');
    const client = await swarm.client();
    const result = await midAnswer(client.generate(PROMPT, RAW), 4, () => first.destroy());
    assert.deepEqual(result.tokenIds, swarm.expected(PROMPT, 12));
    assert.match(lines.join('\n'), /Moving from blocks 8:12 to 0:4. No node has blocks 0:4/);
  });

  it('leaves out a node that announces blocks off the cuts', async () => {
    await swarm.node('0:12');
    const careless = { ...model, config: { ...model.config, cuts: [0, 4, 6, 12] } };
    await swarm.node('0:6', { model: careless });
    const client = await swarm.client();
    await until(async () => (await client.status()).unreachable.length > 0, 'the node to be found');
    const { nodes, unreachable } = await client.status();
    assert.equal(nodes.length, 1);
    assert.match(unreachable[0].reason, /blocks 0:6, where .* cannot be split/);
    assert.deepEqual((await client.generate(PROMPT, RAW).complete()).tokenIds, swarm.expected(PROMPT, 12));
  });

  it('charges each session for the tokens and the state of all loaded blocks', async () => {
    const sessionBytes = (tokens) => 12 * (tokens * kvBytes(model.config) + model.config.stateBytes);
    assert.ok(model.config.stateBytes > 0);
    const whole = await swarm.node('0:12', { kvBudgetBytes: 2 * sessionBytes(64) });
    const client = await swarm.client();
    const result = await midAnswer(client.generate(PROMPT, { ...RAW, maxTokens: 8 }), 2, async () => {
      assert.equal((await whole.stats()).gauges.kvBytes, sessionBytes(32));
      assert.equal((await client.status()).nodes[0].freeKvBytes, 2 * sessionBytes(64) - sessionBytes(32));
    });
    assert.deepEqual(result.tokenIds, swarm.expected(PROMPT, 8));
    await swarm.close();
    await swarm.node('0:12', { kvBudgetBytes: sessionBytes(128) - 1 });
    assert.equal((await swarm.client()).contextTokens, 96);
  });

  it('takes another quantisation for another model', async () => {
    await swarm.node('0:12');
    const other = await write('qwen35moe', { blocks: 12, type: 'q8_0' });
    await assert.rejects(swarm.client({ model: other }), {
      code: 'MODEL_MISMATCH',
      message: /f32.gguf, not .*q8_0.gguf/,
    });
    await assert.rejects(swarm.client({ model: { ...other, name: model.name } }), { message: /or quantisation of/ });
  });

  it('refuses --weights, and --petals', async () => {
    for (const start of [(options) => SwarmNode.start({ model, ...options }), (options) => swarm.client(options)]) {
      await assert.rejects(start({ weights: 'q8_0' }), { code: 'INVALID_ARGUMENT', message: /--weights cannot/ });
      await assert.rejects(start({ petals: true }), { code: 'INVALID_ARGUMENT', message: /GGUF, which Petals/ });
    }
    const { code, stderr } = await sepal('serve', model.name, '--weights', 'Q4_K_M');
    assert.match(stderr, /is a GGUF, so --weights/);
    assert.equal(code, 2);
  });

  it('is split on a cut by the demo', async () => {
    const { code, stderr } = await sepal('demo', '--model', model.name, '--max-tokens', '4');
    assert.match(stderr, /Node 1 serves blocks 0:8 .*\nNode 2 serves blocks 8:12/);
    assert.equal(code, 0);
  });

  it('is split on its cuts by the soak', async () => {
    const report = await soak({
      scenarios: ['swarm'],
      model: model.name,
      sessions: 12,
      concurrency: 4,
      snapshots: false,
    });
    assert.deepEqual([report.findings.map(({ kind }) => kind), report.ended], [['too-little-data'], 'finished']);
  });
});
