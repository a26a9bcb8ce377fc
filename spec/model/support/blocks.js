import { deserialize, serialize } from 'node:v8';
import { HandlerPool } from 'sepal';
import { blocksProcessor, KV_STEP_TOKENS, kvBytes } from 'sepal/model';

/** `npm run test:gpu` sets it. */
export const device = process.env.SEPAL_TEST_DEVICE ?? 'cpu';

/** A pool in front of a range of blocks. `limits` go to the processor. */
export async function startBlocks(checkpoint, options = {}, limits = {}) {
  const { config } = checkpoint;
  const { start = 0, end = config.blocks, weights = checkpoint.gguf ? undefined : 'f32' } = options;
  const model = await blocksProcessor(checkpoint, {
    threads: 1,
    budgetBytes: 2 ** 30,
    device,
    ...options,
    start,
    end,
    weights,
  });
  const pool = await HandlerPool.start({
    handler: new URL('./handler.js', import.meta.url),
    size: 1,
    startTimeoutMs: 300_000,
    processor: { ...model.processor, maxWaitMs: Infinity, ...limits },
  });

  async function open(range = { start, end }) {
    const session = await pool.open();
    const replies = session[Symbol.asyncIterator]();
    let [length, reserved] = [0, 0];
    async function ask(request) {
      await session.send(serialize(request));
      const reply = deserialize((await replies.next()).value);
      if (reply.error) throw Object.assign(new Error(), reply.error);
      return reply;
    }
    /** Reserves what the step needs, as a node does. */
    async function run(hidden, position = length) {
      const tokens = hidden.length / config.hiddenSize;
      const more = Math.max(0, Math.ceil((position + tokens) / KV_STEP_TOKENS) * KV_STEP_TOKENS - reserved);
      reserved += more;
      const reserve = more * kvBytes(config, weights) * (range.end - range.start);
      const { output } = await ask({ reserve, input: { hidden, position, ...range }, cost: tokens });
      length = position + tokens;
      return output;
    }
    return { session, ask, run };
  }

  return { pool, model, open, close: () => pool.close().then(model.dispose) };
}

/** The new tokens, without the end-of-text one. */
export async function generate(head, blocks, prompt, { maxTokens = 32, ...options } = {}) {
  const sequence = await head.begin(prompt, options);
  const { session, run } = await blocks.open();
  const result = { promptIds: sequence.promptIds, tokenIds: [], text: '' };
  let hidden = await sequence.embedPrompt(0, sequence.promptIds.length);
  while (result.tokenIds.length < maxTokens) {
    const token = await sequence.next(await run(hidden));
    if (token.isEnd) break;
    result.tokenIds.push(token.id);
    result.text += token.text;
    hidden = token.embedding;
  }
  result.text += await sequence.finish();
  await session.close();
  return result;
}
