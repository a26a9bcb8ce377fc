import OpenAI from 'openai';
import { Gateway } from 'sepal/gateway';
import { SwarmClient, SwarmNode } from 'sepal/swarm';
import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';

const SHARED_TOKENS = 1000;
const SENTENCE = 'The tide came in over the flats, and the boats rose with it. ';
const ASK = { model: 'bench', temperature: 0, max_tokens: 8 };

/** The shortest run of sentences that makes a prompt of `SHARED_TOKENS`. */
async function longQuestion(client: SwarmClient): Promise<string> {
  for (let text = SENTENCE; ; text += SENTENCE) {
    const done = new AbortController();
    const tokens = await client.generate(text, { signal: done.signal }).prepare();
    done.abort();
    if (tokens >= SHARED_TOKENS) return text;
  }
}

export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  await using node = await SwarmNode.start({ model, weights: 'f32', numBlocks: model.config.blocks });
  const joining = { model, weights: 'f32', join: node.addresses } as const;
  await using keeper = await SwarmClient.connect({ ...joining, keepMs: 3_600_000 });
  await using forgetter = await SwarmClient.connect({ ...joining, maxKeptSessions: 0 });
  await using withReuse = await Gateway.start({ client: keeper, modelName: ASK.model });
  await using without = await Gateway.start({ client: forgetter, modelName: ASK.model });
  const chatWith = ({ url }: Gateway): OpenAI.Chat.Completions =>
    new OpenAI({ baseURL: `${url}/v1`, apiKey: 'none', maxRetries: 0 }).chat.completions;

  const opening = [{ role: 'user' as const, content: await longQuestion(keeper) }];
  const firstTurn = (): Promise<OpenAI.ChatCompletion> => chatWith(withReuse).create({ ...ASK, messages: opening });
  const { choices, usage } = await firstTurn();
  const messages = [...opening, choices[0]!.message, { role: 'user' as const, content: 'And what happened then?' }];
  const texts = new Set<string | null>();

  const secondTurn = async (gateway: Gateway): Promise<number> => {
    const startMs = performance.now();
    let firstMs = NaN;
    const stream = chatWith(gateway).stream({ ...ASK, messages });
    stream.once('content', () => (firstMs = performance.now() - startMs));
    texts.add(await stream.finalContent());
    if (texts.size > 1) throw new Error(`Reuse changed the text: ${JSON.stringify([...texts])}`);
    return firstMs;
  };
  const title = `The first text of a second turn, after ${usage!.prompt_tokens} shared tokens of ${model.name} in f32`;
  yield compare({ title, unit: 'ms', rounds: 3 }, [
    { name: 'without reuse', round: () => secondTurn(without) },
    // The first turn is asked again, so that nothing of the second is left in the cache.
    { name: 'with reuse', round: () => firstTurn().then(() => secondTurn(withReuse)) },
  ]);
}
