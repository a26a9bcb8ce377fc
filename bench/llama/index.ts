// SEPAL_LLAMA_DIR names the folder for llama.cpp's build and its copy of the model, in place of `.llama`.
import { type Checkpoint, Head } from 'sepal/model';
import { compare, type Comparison } from '../compare.js';
import { decoder } from '../model/decoder.js';
import { openModel, startRig } from '../model/rig.js';
import { TEXTS } from '../model/text.js';
import { LocalSwarm, STORY } from '../swarm/nodes.js';
import { Llama } from './llama.js';

const DECODE_TOKENS = 64;
const PROMPT_TOKENS = 512;
const UNIT = 'tokens/s';

async function* alone(model: Checkpoint): AsyncIterable<Comparison> {
  await using llama = await Llama.open(model);
  await using rig = await startRig(model, 'q8_0');
  await using head = await Head.start(model, { weights: 'q8_0', threads: 1, device: 'cpu' });
  const where = `${model.name} alone in q8_0, one thread`;

  await using story = await head.begin(STORY, { raw: true });
  yield compare({ title: `Decoding ${DECODE_TOKENS} tokens, ${where}`, unit: UNIT, rounds: 9 }, [
    { name: 'llama.cpp', round: () => llama.bench({ decode: DECODE_TOKENS, depth: story.promptIds.length }) },
    { name: 'Sepal', round: await decoder(rig, head, STORY, DECODE_TOKENS) },
  ]);

  await using long = await head.begin([...TEXTS, ...TEXTS].join('\n'), { raw: true });
  const step = await rig.open(PROMPT_TOKENS);
  const title = `Reading a prompt of ${PROMPT_TOKENS} tokens, ${where}`;
  yield compare({ title, unit: UNIT, work: PROMPT_TOKENS, rounds: 5 }, [
    { name: 'llama.cpp', round: () => llama.bench({ prompt: PROMPT_TOKENS }) },
    {
      name: 'Sepal',
      round: async () => void (await long.next(await step(await long.embedPrompt(0, PROMPT_TOKENS), 0))),
    },
  ]);
}

async function split(model: Checkpoint): Promise<Comparison> {
  await using llama = await Llama.open(model);
  await using swarm = new LocalSwarm(model, 'q8_0');
  for (const share of [0, 1]) await Promise.all([llama.serve(), swarm.serve(share, 2)]);
  const depth = await swarm.warmUp();
  const title = `Decoding ${DECODE_TOKENS} tokens, ${model.name} in q8_0 on loopback, one thread for each process`;
  return await compare({ title, unit: UNIT, rounds: 9 }, [
    { name: 'llama.cpp, two RPC servers', round: () => llama.bench({ decode: DECODE_TOKENS, depth }) },
    {
      name: 'Sepal, two nodes',
      round: async () => (await swarm.answer({ maxTokens: DECODE_TOKENS + 1 })).tokensPerSecond,
    },
  ]);
}

export default async function* (): AsyncIterable<Comparison> {
  const model = await openModel();
  yield* alone(model);
  yield split(model);
}
