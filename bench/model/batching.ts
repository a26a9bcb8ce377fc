import { WEIGHT_TYPES } from 'sepal/model';
import { compare, type Comparison } from '../compare.js';
import { openModel, startRig } from './rig.js';

const SESSIONS = 16;
const PROMPT_TOKENS = 32;
const STEPS = 12;

export default async function* (): AsyncIterable<Comparison> {
  const checkpoint = await openModel();
  for (const weights of WEIGHT_TYPES) {
    await using rig = await startRig(checkpoint, weights);
    const sessions = await Promise.all(Array.from({ length: SESSIONS }, () => rig.open(PROMPT_TOKENS + STEPS)));
    await Promise.all(sessions.map((step) => step(rig.filler(PROMPT_TOKENS), 0)));
    const token = rig.filler(1);

    async function decode(count: number): Promise<void> {
      await Promise.all(
        sessions.slice(0, count).map(async (step) => {
          for (let i = 0; i < STEPS; i++) await step(token, PROMPT_TOKENS + i);
        }),
      );
    }

    const title = `Decoding after ${PROMPT_TOKENS} tokens, the blocks of ${checkpoint.name} in ${weights}, one thread`;
    yield await compare({ title, unit: 'steps/s', rounds: 5 }, [
      { name: 'one session', work: STEPS, round: () => decode(1) },
      { name: `${SESSIONS} sessions together`, work: SESSIONS * STEPS, round: () => decode(SESSIONS) },
    ]);
  }
}
