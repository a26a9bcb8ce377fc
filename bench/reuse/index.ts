import { randomUUID } from 'node:crypto';
import OpenAI from 'openai';
import { Gateway } from 'sepal/gateway';
import { SwarmClient, SwarmNode } from 'sepal/swarm';
import { compare, type Comparison } from '../compare.js';
import { openModel } from '../model/rig.js';

const SHARED_TOKENS = 1000;
const SENTENCE = 'The tide came in over the flats, and the boats rose with it. ';
const ASK = { model: 'bench', temperature: 0, max_tokens: 8 };

/** The shortest run of sentences that makes a prompt of `SHARED_TOKENS`. */
async function longText(client: SwarmClient): Promise<string> {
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

  const long = await longText(keeper);
  const texts = new Map<string, string | null>();
  /** The same messages must always get the same answer. */
  const timeFirstText = async (
    gateway: Gateway,
    messages: OpenAI.ChatCompletionMessageParam[],
    user: string,
  ): Promise<number> => {
    const startMs = performance.now();
    let firstMs = NaN;
    const stream = chatWith(gateway).stream({ ...ASK, messages, user });
    stream.once('content', () => (firstMs = performance.now() - startMs));
    const [key, text] = [JSON.stringify(messages), await stream.finalContent()];
    if (!texts.has(key)) texts.set(key, text);
    if (texts.get(key) !== text) throw new Error(`Reuse changed the text: ${JSON.stringify([texts.get(key), text])}`);
    return firstMs;
  };

  const opening = [{ role: 'user' as const, content: long }];
  const firstTurn = (user: string): Promise<OpenAI.ChatCompletion> =>
    chatWith(withReuse).create({ ...ASK, messages: opening, user });
  const { choices, usage } = await firstTurn('first');
  const messages = [...opening, choices[0]!.message, { role: 'user' as const, content: 'And what happened then?' }];
  // Each round is another user's, so that nothing of an earlier second turn is in its cache.
  const bothTurns = (user = randomUUID()): Promise<number> =>
    firstTurn(user).then(() => timeFirstText(withReuse, messages, user));
  const shared = `${usage!.prompt_tokens} shared tokens of ${model.name} in f32`;
  yield compare({ title: `The first text of a second turn, after ${shared}`, unit: 'ms', rounds: 3 }, [
    { name: 'without reuse', round: () => timeFirstText(without, messages, 'first') },
    { name: 'with reuse', round: () => bothTurns() },
  ]);

  const conversation = (gateway: Gateway, question: string): Promise<number> =>
    timeFirstText(
      gateway,
      [
        { role: 'system', content: long },
        { role: 'user', content: question },
      ],
      'last',
    );
  await conversation(withReuse, 'What rose with the tide?');
  // Each contender counts its own, so that no question is asked twice of one cache.
  const asking = (gateway: Gateway): (() => Promise<number>) => {
    let boats = 1;
    return () => conversation(gateway, `Were there ${++boats} boats?`);
  };
  const title = `The first text of another conversation, with a system message of about ${shared}`;
  yield compare({ title, unit: 'ms', rounds: 3 }, [
    { name: 'without sharing', round: asking(without) },
    { name: 'with sharing', round: asking(withReuse) },
  ]);
}
