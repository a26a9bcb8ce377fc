import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { openCheckpoint } from 'sepal/model';
import { returnFreedPages } from '#lib/model/engine/pages.js';
import { Findings } from '#lib/soak/measure/record.js';
import { PoolSubject } from '#lib/soak/measure/pools.js';
import { Swarm } from '../swarm/support.js';

export const SMALL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

// Made with Python's transformers 5.27.1 on the CPU in float32, by a greedy loop of at most 32 tokens with no logits
// processor. `minMargin` is the closest that the top two logits came.
export const GOLDENS = JSON.parse(readFileSync(new URL('./goldens.json', import.meta.url), 'utf8'));

/** For a `before`. It skips the suite, and says so, if the hub is out of reach or keeps the model from this machine. */
export async function openOrSkip(context, name) {
  try {
    return await openCheckpoint(name);
  } catch (error) {
    if (error.code !== 'HUB_UNREACHABLE' && error.status !== 403) throw error;
    console.log(`NOT RUN: the specs on ${name} need the hub. ${error.message}`);
    return context.skip();
  }
}

/** Starts `count` nodes that share the model evenly, in f32, and gives `use` a client of theirs. */
export async function onNodes(model, count, options, use) {
  const edge = (i) => Math.round((i * model.config.blocks) / count);
  const swarm = new Swarm(model);
  try {
    await swarm.start(
      Array.from({ length: count }, (_, i) => `${edge(i)}:${edge(i + 1)}`),
      options,
    );
    await use(await swarm.client());
    await swarm.atRest();
  } finally {
    await swarm.close();
  }
}

/**
 * Runs each golden case of the client's model once, with the options that `optionsOf` gives for its index. Returns how
 * many drafts were kept, and each node's share of decode steps that came by a push.
 */
export async function checkGoldens(client, optionsOf = () => ({})) {
  const cases = GOLDENS.filter((golden) => golden.model === client.checkpoint.name);
  assert.ok(cases.length > 0);
  const totals = [];
  let keptDrafts = 0;
  for (const [index, { prompt, raw, promptIds, tokenIds, text }] of cases.entries()) {
    const options = optionsOf(index);
    const result = await client.generate(prompt, { raw, maxTokens: 32, ...options }).complete();
    assert.deepEqual([result.promptTokens, result.tokenIds, result.text], [promptIds.length, tokenIds, text]);
    if (options.drafts === false) assert.equal(result.draftedTokens, 0);
    keptDrafts += result.keptDraftTokens;
    for (const [i, { decodeSteps, pushedDecodeSteps }] of result.route.entries()) {
      totals[i] ??= { steps: 0, pushed: 0 };
      totals[i].steps += decodeSteps;
      totals[i].pushed += pushedDecodeSteps;
    }
  }
  return { keptDrafts, shares: totals.map(({ steps, pushed }) => pushed / steps) };
}

export const residentMb = () => process.memoryUsage.rss() / 2 ** 20;

/**
 * Resident memory once every thread has collected its garbage and malloc has returned what is free. `inUse` leaves
 * out the empty room in V8's heaps, which each thread grows and shrinks by tens of MB as its load changes.
 */
export async function settledMb({ nodes }, client) {
  const pools = () => Object.fromEntries(nodes.map(({ pool }, i) => [`node ${i}`, pool]));
  const subject = new PoolSubject({ pools, threads: () => client.threads }, new Findings());
  let empty = 0;
  try {
    const [{ threads }] = await subject.processes();
    // The main thread is read last, so that its collection frees what reading the others allocated.
    for (const thread of threads.toReversed()) {
      const { physical, heap } = await thread.read();
      empty += physical - heap;
    }
  } finally {
    subject.stop();
  }
  returnFreedPages();
  const resident = residentMb();
  return { resident, inUse: resident - empty / 2 ** 20 };
}
