import { setTimeout as sleep } from 'node:timers/promises';
import type { Checkpoint } from 'sepal/model';
import { compare, type Comparison } from '../compare.js';
import { tabulate } from '../model/figures.js';
import { LocalSwarm } from '../swarm/nodes.js';
import { PetalsSwarm } from './petals.js';
import { cpuMs, memoryMb } from './usage.js';

const SETTLE_MS = 15_000;
const SAMPLE_MS = 5000;
const SAMPLES = 3;

export default async function* (model: Checkpoint): AsyncIterable<Comparison> {
  const what = `node with one block of ${model.name} in f32`;
  // Each side's latest start stays up, to be watched while it is idle.
  let petals = new PetalsSwarm();
  await using _petals = { [Symbol.asyncDispose]: () => petals[Symbol.asyncDispose]() };
  await using sepal = new LocalSwarm(model, { weights: 'f32' });
  const pids = { Petals: 0, Sepal: 0 };

  async function timeStart(name: keyof typeof pids, start: () => Promise<number>): Promise<number> {
    const startMs = performance.now();
    pids[name] = await start();
    return (performance.now() - startMs) / 1000;
  }
  yield compare({ title: `From start to ready, a ${what}`, unit: 's', rounds: 3 }, [
    {
      name: 'Petals',
      async round() {
        await petals[Symbol.asyncDispose]();
        petals = new PetalsSwarm();
        return timeStart('Petals', () => petals.serve(0, 1));
      },
    },
    {
      name: 'Sepal',
      async round() {
        for (const node of sepal.nodes) await node.kill();
        return timeStart('Sepal', async () => (await sepal.serve(0, model.config.blocks)).pid);
      },
    },
  ]);

  await sleep(SETTLE_MS);
  const memory = { Petals: [] as number[], Sepal: [] as number[] };
  const cpu = structuredClone(memory);
  const watch = async (name: keyof typeof pids): Promise<void> => {
    for (let i = 0; i < SAMPLES; i++) {
      const beforeMs = cpuMs(pids[name]);
      await sleep(SAMPLE_MS);
      cpu[name].push((100 * (cpuMs(pids[name]) - beforeMs)) / SAMPLE_MS);
      memory[name].push(memoryMb(pids[name]));
    }
  };
  await Promise.all([watch('Petals'), watch('Sepal')]);
  yield tabulate(`The memory of an idle ${what}`, 'MB', memory);
  yield tabulate(`The CPU use of an idle ${what}`, '% of a core', cpu);
}
