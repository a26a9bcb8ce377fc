import { blockBytes, Head, headBytes, WEIGHT_TYPES, type WeightType } from 'sepal/model';
import { compare, type Comparison } from '../compare.js';
import { decoder } from './decoder.js';
import { tabulate } from './figures.js';
import { openModel, type Rig, startRig } from './rig.js';
import { TEXTS } from './text.js';

const DECODE_TOKENS = 32;
const MAX_TOKENS = 1024;

/** The likeliest token after every prefix of every text. */
async function topTokens(rig: Rig, head: Head): Promise<number[]> {
  const step = await rig.open(MAX_TOKENS);
  const ids: number[] = [];
  for (const text of TEXTS) {
    await using sequence = await head.begin(text, { raw: true });
    const tokens = sequence.promptIds.length;
    const hidden = await step(await sequence.embedPrompt(0, tokens), 0);
    for (let i = 1; i <= tokens; i++)
      ids.push((await sequence.next(hidden.subarray(0, (i * hidden.length) / tokens))).id);
  }
  return ids;
}

export default async function* (): AsyncIterable<Comparison> {
  const checkpoint = await openModel();
  const { name, config } = checkpoint;
  const loaded: { weights: WeightType; rig: Rig; head: Head }[] = [];
  const each = <Value>(value: (entry: (typeof loaded)[number], i: number) => Value): Record<string, Value> =>
    Object.fromEntries(loaded.map((entry, i) => [entry.weights, value(entry, i)]));
  try {
    for (const weights of WEIGHT_TYPES) {
      const rig = await startRig(checkpoint, weights);
      loaded.push({ weights, rig, head: await Head.start(checkpoint, { weights, threads: 1, device: 'cpu' }) });
    }
    const bytes = (weights: WeightType): number =>
      config.blocks * blockBytes(config, weights) + headBytes(config, weights);
    yield tabulate(
      `The blocks and head of ${name}`,
      'MB',
      each(({ weights }) => [bytes(weights) / 2 ** 20]),
    );

    const contenders = loaded.map(async ({ weights, rig, head }) => ({
      name: weights,
      round: await decoder(rig, head, 'Once upon a time', DECODE_TOKENS),
    }));
    const title = `Decoding one session of ${name}, head included, one thread`;
    yield await compare({ title, unit: 'tokens/s', rounds: 5 }, await Promise.all(contenders));

    const tops: number[][] = [];
    for (const { rig, head } of loaded) tops.push(await topTokens(rig, head));
    const exact = tops[0]!;
    const agreement = each((_, i) => [(100 * tops[i]!.filter((id, at) => id === exact[at]).length) / exact.length]);
    yield tabulate(`Agreement with f32's top token at ${exact.length} places in prose and code`, '%', agreement);
  } finally {
    for (const { rig, head } of loaded) await Promise.all([rig[Symbol.asyncDispose](), head.close()]);
  }
}
