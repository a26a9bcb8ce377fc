import type { Comparison } from '../compare.js';
import { tabulate } from './figures.js';
import { openModel, startRig } from './rig.js';

const PROMPT_TOKENS = 2000;
const ROUNDS = 3;

export default async function* (): AsyncIterable<Comparison> {
  const checkpoint = await openModel();
  await using rig = await startRig(checkpoint, 'q8_0');
  const [reader, decoder] = [await rig.open(PROMPT_TOKENS), await rig.open(PROMPT_TOKENS)];
  const [prompt, token] = [rig.filler(PROMPT_TOKENS), rig.filler(1)];
  const promptMs: number[] = [];
  const gapMs: number[] = [];

  for (let round = 0; round < ROUNDS; round++) {
    await decoder(token, 0);
    let lastMs = performance.now();
    const startMs = lastMs;
    const read = reader(prompt, 0).finally(() => promptMs.push(performance.now() - startMs));
    let longestMs = 0;
    for (let position = 1; promptMs.length === round; position++) {
      await decoder(token, position);
      longestMs = Math.max(longestMs, performance.now() - lastMs);
      lastMs = performance.now();
    }
    await read;
    gapMs.push(longestMs);
  }
  yield tabulate(`A ${PROMPT_TOKENS}-token prompt beside a session that decodes, ${checkpoint.name} in q8_0`, 'ms', {
    'reading the prompt': promptMs,
    "the other session's longest gap": gapMs,
  });
}
