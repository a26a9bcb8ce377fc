// Two `sepal serve` processes beside two of llama.cpp's RPC servers.
import { openCheckpoint } from 'sepal/model';
import type { SwarmClient } from 'sepal/swarm';
import { compare, type Comparison, type Contender } from '../compare.js';
import { bySize, chosenCount, chosenModels, MODELS, showModel, timedTokens } from '../settings.js';
import { storySpeed, warmUp } from '../swarm/answers.js';
import { LocalSwarm } from '../swarm/nodes.js';
import { ggufOf } from './files.js';
import { Llama } from './llama.js';
import { textOfLength } from './prompts.js';

const PROMPT_TOKENS = 1024;
/** One for each session. They differ, because equal sessions would use the same experts of a model that has them. */
const OPENINGS = [
  'Once upon a time,',
  'The history of Rome begins',
  'To bake bread, first',
  'The human heart is',
  'Dear Sir, I am',
  'In this tutorial, we',
  'The rules of chess are',
  'When the storm came,',
];
const PLAN = { unit: 'tokens/s', isWarm: true, lastBesideAll: true };

interface Sides {
  /** For titles. */
  readonly where: string;
  readonly llama: Llama;
  readonly client: SwarmClient;
  /** Of two more nodes, which have a swarm key. */
  readonly keyedClient: SwarmClient;
}

const sepalRows = (sides: Sides, round: (client: SwarmClient) => Promise<number | void>): Contender[] => [
  { name: 'Sepal, two nodes', round: () => round(sides.client) },
  { name: 'Sepal, with a swarm key', round: () => round(sides.keyedClient) },
];

function decode(sides: Sides, depth: number): Promise<Comparison> {
  const { where, llama, client } = sides;
  const tokens = timedTokens(client.checkpoint, { small: 64, large: 32 });
  const title = `Decoding ${tokens} tokens after ${depth} without drafts, ${where}`;
  return compare({ ...PLAN, title, rounds: bySize(client.checkpoint, { small: 7, large: 3 }) }, [
    { name: 'llama-bench, two RPC servers', round: () => llama.decode(tokens, depth) },
    ...sepalRows(sides, (each) => storySpeed(each, tokens)),
  ]);
}

async function readPrompt(sides: Sides): Promise<Comparison> {
  const { where, llama, client } = sides;
  const text = await textOfLength(client.checkpoint, chosenCount('PROMPT_TOKENS') ?? PROMPT_TOKENS);
  const promptTokens = await client.generate(text, { raw: true }).prepare();
  const title = `Reading a prompt of ${promptTokens} tokens, ${where}`;
  return compare({ ...PLAN, title, work: promptTokens, rounds: bySize(client.checkpoint, { small: 3, large: 1 }) }, [
    {
      // llama-bench would read the whole prompt twice, the first time to warm up.
      name: 'llama-batched-bench, two RPC servers',
      round: async () => promptTokens / (await llama.batch({ sessions: 1, promptTokens, decodeTokens: 0 })),
    },
    ...sepalRows(sides, async (each) => void (await each.generate(text, { raw: true, maxTokens: 1 }).complete())),
  ]);
}

/** Sepal's sessions do not wait for each other's prompts, so on both sides the time includes the short prompts. */
async function sessionsAtOnce(sides: Sides): Promise<Comparison> {
  const { where, llama, client } = sides;
  const sessions = OPENINGS.length;
  const decodeTokens = timedTokens(client.checkpoint, { small: 48, large: 24 });
  const lengths = await Promise.all(OPENINGS.map((text) => client.generate(text, { raw: true }).prepare()));
  const promptTokens = Math.round(lengths.reduce((sum, length) => sum + length) / sessions);

  async function answerAll(each: SwarmClient): Promise<number> {
    const startMs = performance.now();
    const options = { raw: true, maxTokens: decodeTokens + 1 };
    const results = await Promise.all(OPENINGS.map((text) => each.generate(text, options).complete()));
    const decoded = results.reduce((sum, { tokenIds }) => sum + tokenIds.length - 1, 0);
    return (1000 * decoded) / (performance.now() - startMs);
  }

  const title = `${sessions} sessions at once, each ${decodeTokens} tokens after ${promptTokens} without drafts, ${where}`;
  return compare({ ...PLAN, title, rounds: bySize(client.checkpoint, { small: 5, large: 2 }) }, [
    {
      name: 'llama-batched-bench, two RPC servers',
      round: async () => (sessions * decodeTokens) / (await llama.batch({ sessions, promptTokens, decodeTokens })),
    },
    ...sepalRows(sides, answerAll),
  ]);
}

async function* rowsOf(gguf: string, names: readonly string[]): AsyncIterable<Comparison> {
  const model = await openCheckpoint(gguf);
  await using llama = new Llama(gguf, 1);
  await using swarm = new LocalSwarm(model);
  await using keyed = new LocalSwarm(model, { withKey: true });
  for (const share of [0, 1]) await Promise.all([llama.serve(), swarm.serve(share, 2), keyed.serve(share, 2)]);
  const [client, keyedClient] = [await swarm.client(), await keyed.client()];
  await warmUp(keyedClient);
  const depth = await warmUp(client);
  const sides = { where: `${showModel(model)} on loopback, one thread for each process`, llama, client, keyedClient };
  if (names.includes('two-nodes')) yield await decode(sides, depth);
  if (names.includes('prompt')) yield await readPrompt(sides);
  if (names.includes('sessions')) yield await sessionsAtOnce(sides);
}

export default async function* (names: readonly string[]): AsyncIterable<Comparison> {
  for (const model of chosenModels(...Object.values(MODELS))) yield* rowsOf(ggufOf(model), names);
}
