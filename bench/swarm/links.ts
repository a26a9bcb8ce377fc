// Three nodes with a delay on every link, beside the last release.
import { type Checkpoint, openCheckpoint } from 'sepal/model';
import type { GenerationResult, SwarmClient } from 'sepal/swarm';
import { compare, type Comparison } from '../compare.js';
import { DRAFT_MODEL, drafting } from '../drafts/drafting.js';
import { PROMPTS, promptFor, ROUNDS } from '../drafts/prompts.js';
import { releaseBuild } from '../release.js';
import { chosenModels, MODELS, showModel, timedTokens } from '../settings.js';
import { speedOf, story, storySpeed } from './answers.js';
import { LocalSwarm } from './nodes.js';

const DELAY_MS = 25;
const NODES = 3;
const WARM_UP_TOKENS = 8;
const UNIT = 'tokens/s';

interface Sides extends AsyncDisposable {
  /** For titles. */
  readonly where: string;
  readonly releaseName: string;
  readonly release: SwarmClient;
  readonly checkout: SwarmClient;
}

/** A token without drafts crosses `links` links, so a shorter time means that one of them has no delay. */
function checkDelay(result: GenerationResult, links: number): void {
  const tokenMs = 1000 / speedOf(result);
  if (result.route.length !== NODES) throw new Error(`The route has ${result.route.length} nodes`);
  if (tokenMs < links * DELAY_MS) throw new Error(`A token crossed ${links} links in only ${tokenMs} ms`);
}

/** The flags go to this checkout's last node, which makes the drafts. */
async function startSides(model: Checkpoint, ...lastFlags: string[]): Promise<Sides> {
  if (model.config.format === 'gguf')
    throw new Error('The release runs only safetensors, so SEPAL_BENCH_MODEL must name those');
  const build = releaseBuild();
  const old = new LocalSwarm(model, { weights: 'q8_0', delayMs: DELAY_MS, release: build });
  const current = new LocalSwarm(model, { weights: 'q8_0', delayMs: DELAY_MS });
  const close = async (): Promise<void> => {
    await Promise.all([old[Symbol.asyncDispose](), current[Symbol.asyncDispose]()]);
  };
  try {
    for (let share = 0; share < NODES; share++) {
      await Promise.all([
        old.serve(share, NODES),
        current.serve(share, NODES, ...(share === NODES - 1 ? lastFlags : [])),
      ]);
    }
    const [release, checkout] = [await old.client(), await current.client()];
    // The release's tokens go through its client, which is one more link than the ring has.
    checkDelay(await story(release, { maxTokens: WARM_UP_TOKENS }), NODES + 1);
    checkDelay(await story(checkout, { maxTokens: WARM_UP_TOKENS }), NODES);
    const where = `${showModel(model)} on ${NODES} node processes of one thread, ${DELAY_MS} ms each way on every link`;
    return { where, releaseName: build.name, release, checkout, [Symbol.asyncDispose]: close };
  } catch (error) {
    await close();
    throw error;
  }
}

function withoutDrafts({ where, releaseName, release, checkout }: Sides): Promise<Comparison> {
  const tokens = timedTokens(checkout.checkpoint, { small: 32, large: 16 });
  return compare({ title: `Decoding ${tokens} tokens without drafts, ${where}`, unit: UNIT, rounds: 3 }, [
    { name: releaseName, round: () => storySpeed(release, tokens) },
    { name: 'this checkout', round: () => storySpeed(checkout, tokens) },
  ]);
}

async function* withDrafts({ where, releaseName, release, checkout }: Sides, how: string): AsyncIterable<Comparison> {
  const tokens = timedTokens(checkout.checkpoint, { small: 64, large: 48 });
  const options = { maxTokens: tokens + 1 };
  for (const [kind, prompts] of Object.entries(PROMPTS)) {
    const title = `${kind}: up to ${tokens} tokens, ${where}`;
    yield compare({ title, unit: UNIT, rounds: ROUNDS, isWarm: true }, [
      {
        name: releaseName,
        round: async (round) => speedOf(await release.generate(promptFor(prompts, round), options).complete()),
      },
      drafting(`this checkout, ${how}`, checkout, prompts, options),
    ]);
  }
}

export default async function* (names: readonly string[]): AsyncIterable<Comparison> {
  if (names.includes('links') || names.includes('links-drafts')) {
    await using sides = await startSides(await openCheckpoint(chosenModels(MODELS['135m'])[0]!));
    if (names.includes('links')) yield await withoutDrafts(sides);
    if (names.includes('links-drafts')) yield* withDrafts(sides, 'default drafts');
  }
  if (names.includes('links-draft-model')) {
    const model = await openCheckpoint(chosenModels(MODELS['1.7b'])[0]!);
    await using sides = await startSides(model, '--draft', DRAFT_MODEL);
    yield* withDrafts(sides, 'drafts by 135M');
  }
}
