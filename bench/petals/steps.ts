import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { type Checkpoint, openCheckpoint } from 'sepal/model';
import type { SwarmClient } from 'sepal/swarm';
import { writeSeededCheckpoint } from '../../lib/model/checkpoint/seeded.js';
import { compare, type Comparison } from '../compare.js';
import { type Direct, startDirect } from '../model/direct.js';
import { tabulate } from '../model/figures.js';
import { statisticsOf } from '../statistics.js';
import { speedOf } from '../swarm/answers.js';
import { LocalSwarm } from '../swarm/nodes.js';
import { PetalsSwarm } from './petals.js';

const TOKENS = 64;
const ROUND_SECONDS = 2;
const ROUNDS = 5;
const RING_NODES = 2;
/** One token of a byte vocabulary. */
const PROMPT = 'a';

/** Medians: of one node's step with its way over the network, and of the same block called directly. */
interface Steps {
  readonly tripMs: number;
  readonly blockMs: number;
}

/**
 * Sepal's client only runs whole models. So it gets a few blocks of the real shape, with random weights and a vocabulary
 * of bytes. Its figures include tokenizing, the head and sampling, which those of Petals do not.
 */
async function seededModel({ config }: Checkpoint, blocks: number, folder: string): Promise<Checkpoint> {
  if (config.format === 'gguf') throw new Error('Petals needs a safetensors checkpoint');
  await writeSeededCheckpoint(folder, {
    num_hidden_layers: blocks,
    hidden_size: config.hiddenSize,
    intermediate_size: config.intermediateSize,
    num_attention_heads: config.heads,
    num_key_value_heads: config.kvHeads,
    head_dim: config.headSize,
  });
  return openCheckpoint(folder);
}

async function steps(client: SwarmClient, direct: Direct): Promise<Steps> {
  const hidden = Float32Array.from({ length: client.checkpoint.config.hiddenSize }, (_, i) => Math.sin(i));
  const trips: number[] = [];
  const calls: number[] = [];
  for (const endMs = performance.now() + 1000 * ROUND_SECONDS; performance.now() < endMs;) {
    const answer = await client.generate(PROMPT, { raw: true, maxTokens: TOKENS }).complete();
    trips.push(1000 / speedOf(answer) / RING_NODES);
    for (let position = 0; position < TOKENS; position++) {
      const startMs = performance.now();
      direct.step(hidden.slice(), position);
      calls.push(performance.now() - startMs);
    }
  }
  return { tripMs: statisticsOf(trips).p50, blockMs: statisticsOf(calls).p50 };
}

async function sessions(client: SwarmClient): Promise<number> {
  const startMs = performance.now();
  let count = 0;
  for (; performance.now() < startMs + 1000 * ROUND_SECONDS; count++) {
    await client.generate(PROMPT, { raw: true, maxTokens: 1 }).complete();
  }
  // Sessions close in the background, which needs turns of the event loop.
  while ((await client.gauges()).chains! > 0) await setImmediate();
  return (1000 * count) / (performance.now() - startMs);
}

export default async function* (real: Checkpoint): AsyncIterable<Comparison> {
  const folder = await mkdtemp(join(tmpdir(), 'sepal-bench-'));
  await using _folder = { [Symbol.asyncDispose]: () => rm(folder, { recursive: true }) };
  const model = await seededModel(real, 1, join(folder, 'one'));
  await using direct = await startDirect(model, 'f32');
  await using petals = new PetalsSwarm();
  await using sepal = new LocalSwarm(model, { weights: 'f32' });
  // A node with a whole model sends no step anywhere, so steps are timed on a ring of two.
  await using ring = new LocalSwarm(await seededModel(real, RING_NODES, join(folder, 'ring')), { weights: 'f32' });
  for (let share = 0; share < RING_NODES; share++) await ring.serve(share, RING_NODES);
  await Promise.all([petals.serve(0, 1), sepal.serve(0, 1)]);
  const call = petals.client();
  const client = await sepal.client();
  const where = `on a node with one block of ${real.name}'s shape in f32`;

  const blockMs = { Petals: [] as number[], Sepal: [] as number[] };
  function outside(name: keyof typeof blockMs, figures: Steps): number {
    blockMs[name].push(figures.blockMs);
    return figures.tripMs - figures.blockMs;
  }
  yield compare({ title: `A step's time less its block's time, ${where}`, unit: 'ms', rounds: ROUNDS }, [
    { name: 'Petals', round: async () => outside('Petals', await call('steps', TOKENS, ROUND_SECONDS)) },
    { name: 'Sepal', round: async () => outside('Sepal', await steps(await ring.client(), direct)) },
  ]);
  for (const times of Object.values(blockMs)) times.shift(); // Warm-up.
  yield tabulate("That block's time, called directly", 'ms', blockMs);

  const title = `Opening, stepping once and closing, one session at a time, ${where}`;
  yield compare({ title, unit: 'sessions/s', rounds: ROUNDS }, [
    { name: 'Petals', round: () => call<number>('sessions', ROUND_SECONDS) },
    { name: 'Sepal', round: () => sessions(client) },
  ]);
}
