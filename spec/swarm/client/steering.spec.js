import assert from 'node:assert/strict';
import { compileGrammar } from 'sepal/model';
import { ofSchema, validatorOf } from '../../model/grammar/support.js';
import { keepForSuite } from '../../support/hooks.js';
import { until } from '../../support/until.js';
import { GgufSwarm, useGgufs } from '../gguf/support.js';
import { LOCKSTEP, midAnswer, PROMPT, slowed, Swarm } from '../support.js';
import { checkLogprobs, checkSteering, LONG_IDS, SCHEMA } from './steering.js';

const [START, END] = [256, 257];
const A = 'a'.charCodeAt(0);

describe('Steering an answer', () => {
  const swarm = new Swarm();
  let client;
  before(async () => {
    await swarm.start(['0:2', '2:6']);
    client = await swarm.client();
  });
  afterEach(() => swarm.atRest());
  afterEach(keepForSuite);
  after(() => swarm.close());

  const complete = (options, prompt = PROMPT) => client.generate(prompt, { maxTokens: 8, ...options }).complete();

  it('holds it to a grammar, and scores it', () => checkSteering(client));

  it('gives the same text with drafts and without', async () => {
    const grammar = ofSchema({ items: { enum: ['one and the same', 'another'] }, minItems: 12, maxItems: 12 });
    const [plain, drafted] = [
      await complete({ grammar, maxTokens: 900, drafts: false }),
      await complete({ grammar, maxTokens: 900 }),
    ];
    assert.deepEqual([drafted.text, drafted.finishReason], [plain.text, 'stop']);
    assert.ok(drafted.keptDraftTokens > 0);
  });

  it('shows the special tokens that are asked for, which a grammar then sees', async () => {
    const options = { logitBias: { [START]: 100 }, maxTokens: 2 };
    const shownTokens = ['<|start|>', '<|end|>', 'no token'];
    assert.equal((await complete(options)).text, '');
    assert.equal((await complete({ ...options, shownTokens })).text, '<|start|><|start|>');
    const grammar = compileGrammar('<|start|>a');
    const [shown, spelt] = [
      await complete({ ...options, grammar, shownTokens, maxTokens: 20 }),
      await complete({ ...options, grammar, maxTokens: 20 }),
    ];
    assert.deepEqual(
      [shown.text, shown.tokenIds, spelt.text, spelt.tokenIds.length],
      ['<|start|>a', [START, A], '<|start|>a', 10],
    );
  });

  it('ends at a stop token, with its logprob, and names the stop string that ended it', async () => {
    const generation = client.generate(PROMPT, { logitBias: { [A]: 100 }, stopTokenIds: [A], logprobs: 0 });
    const { text, tokenIds, finishReason, stopString } = await generation.complete();
    assert.deepEqual([text, tokenIds, finishReason, stopString], ['', [], 'stop', undefined]);
    assert.deepEqual(
      generation.logprobs.map(({ id, top }) => [id, top]),
      [[A, []]],
    );
    const stopped = await complete({ grammar: compileGrammar('abcdef'), stop: ['x', 'cd'] });
    assert.deepEqual([stopped.text, stopped.stopString], ['ab', 'cd']);
  });

  it('takes token ids as a prompt, and only reads it for 0 tokens', async () => {
    assert.deepEqual((await complete({}, [...Buffer.from(PROMPT)])).tokenIds, (await complete({ raw: true })).tokenIds);
    const generation = client.generate([A, A, START], { maxTokens: 0, promptLogprobs: 0, logprobs: 0 });
    const { text, tokenIds, finishReason } = await generation.complete();
    assert.deepEqual([text, tokenIds, finishReason, generation.logprobs], ['', [], 'length', []]);
    assert.deepEqual(
      generation.promptLogprobs.map(({ id }) => id),
      [A, START],
    );
  });

  it('reuses no cache for a prompt that is scored', async () => {
    const own = await swarm.client();
    const run = (ids, options) => own.generate(ids, { maxTokens: 1, reuseKey: 'key', ...options });
    await run(LONG_IDS).complete();
    const scored = run([...LONG_IDS, A], { promptLogprobs: 0 });
    assert.deepEqual([(await scored.complete()).reusedTokens, scored.promptLogprobs.length], [0, LONG_IDS.length]);
    assert.equal((await run([...LONG_IDS, A]).complete()).reusedTokens, LONG_IDS.length);
    await own.close();
  });

  it("gives a token's bytes, and a special token's name", () => {
    assert.deepEqual(
      [0xc3, END].map((id) => Buffer.from(client.tokenBytes(id))),
      [Buffer.of(0xc3), Buffer.from('<|end|>')],
    );
    assert.throws(() => client.tokenBytes(1e6), { status: 400 });
  });

  it('refuses what the model cannot do, and says why', async () => {
    const CASES = [
      [{ logitBias: { 9999: 1 } }, /key of logitBias.* not 9999/],
      [{ logitBias: { a: 1 } }, /key of logitBias.* not 'a'/],
      [{ logitBias: { 1: 101 } }, /logitBias\[1\] must be a number from -100 to 100/],
      [{ stopTokenIds: [1, -1] }, /stopTokenIds\[1\]/],
      [{ shownTokens: [1] }, /shownTokens/],
      [{ logprobs: 21 }, /logprobs must be an integer from 0 to 20/],
      [{ promptLogprobs: true }, /promptLogprobs/],
      [{ grammar: { type: 'object' } }, /what compileGrammar returns/],
      [{ grammar: compileGrammar('ba'), stopTokenIds: [A] }, /No token of this model fits/],
      [{}, /prompt\[1\].* not 9999/, [1, 9999]],
    ];
    for (const [options, message, prompt] of CASES)
      await assert.rejects(complete(options, prompt), { status: 400, message });
  });
});

describe('A steered answer', () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());

  it('goes on from token to token on a whole model', async () => {
    await swarm.start(['0:6']);
    await checkSteering(await swarm.client());
  });

  it('goes on scoring its prompt where a node died', async () => {
    await swarm.node('0:2');
    const dying = await swarm.node('2:6', { wrapProcessor: slowed({ promptMs: 3 }) });
    const client = await swarm.client();
    const ids = Array(14).fill(LONG_IDS).flat();
    const [moved, calm] = [1, 2].map(() => client.generate(ids, { maxTokens: 0, promptLogprobs: 0 }));
    const result = moved.complete();
    await until(() => moved.promptLogprobs.length > 0, 'the first slice');
    await dying.destroy();
    await swarm.node('2:6');
    assert.equal((await result).failovers, 1);
    await calm.complete();
    checkLogprobs(moved.promptLogprobs, calm.promptLogprobs);
  });

  it('keeps its grammar, text and logprobs when its last node dies', async () => {
    await swarm.start(['0:2', '2:6', '2:6']);
    const client = await swarm.client(LOCKSTEP);
    const options = { grammar: ofSchema(SCHEMA), temperature: 1, seed: 3, logprobs: 2, promptLogprobs: 1 };
    const [calm, moved] = [client.generate(LONG_IDS, options), client.generate(LONG_IDS, options)];
    const { text } = await calm.complete();
    const result = await midAnswer(moved, 12, async () => {
      const last = swarm.serving(moved, 3);
      assert.ok((await last.stats()).gauges.grammarPositions > 0);
      await last.destroy();
    });
    assert.deepEqual([result.text, result.failovers], [text, 1]);
    assert.ok(validatorOf(SCHEMA)(JSON.parse(text)));
    checkLogprobs(moved.logprobs, calm.logprobs);
    checkLogprobs(moved.promptLogprobs, calm.promptLogprobs);
  });
});

describe('A steered answer of a GGUF', () => {
  const write = useGgufs();
  let swarm;
  afterEach(() => swarm.close());

  it('holds to its grammar, and is scored, where the blocks give logits themselves', async () => {
    swarm = new GgufSwarm(await write('rwkv7', { blocks: 4 }));
    assert.ok(swarm.model.config.givesLogits);
    await swarm.node('0:4');
    await checkSteering(await swarm.client());
  });
});
