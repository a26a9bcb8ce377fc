import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { SepalError } from 'sepal';
import { SwarmClient } from 'sepal/swarm';
import { Servers } from '../cli/support.js';
import { seeded } from '../support/seed.js';
import { until } from '../support/until.js';
import { PROMPT, Swarm } from '../swarm/support.js';

const NODES = Number(process.env.SEPAL_SPEC_NODES ?? 30);
const SECONDS = Number(process.env.SEPAL_SPEC_SECONDS ?? 600);
/** So many nodes are replaced at a time, each after a pause of up to this. */
const [REPLACERS, PAUSE_MS] = [2, 4_000];
const CALLERS = 8;
/** Room for 1 to 4 of the model's 6 blocks. */
const MEMORIES = ['3MB', '5MB', '7MB', '10MB'];
/** An answer that takes longer has hung. */
const ANSWER_MS = 180_000;

const QUESTIONS = Array.from({ length: 16 }, (_, i) => [
  `${i}: ${PROMPT} `.repeat(1 + (i % 5)),
  { maxTokens: 16 + 8 * i, ...(i % 2 && { temperature: 0.8, seed: i }) },
]);

describe(`${NODES} processes that join and leave for ${SECONDS} s under load`, function () {
  this.timeout(1000 * SECONDS + 1_200_000);
  const servers = new Servers();
  const lone = new Swarm();
  let client;
  afterEach(() => Promise.all([client?.close(), servers.close(), lone.close()]));

  it("give a lone node's answers, or errors with a code", async () => {
    await lone.node('0:6');
    const reference = await lone.client();
    const expected = await Promise.all(QUESTIONS.map((question) => reference.generate(...question).complete()));
    await lone.close();

    const random = seeded(1);
    const pick = (list) => list[Math.floor(random() * list.length)];
    const [live, everyNode, open] = [[], [], new Set()];
    const counts = { right: 0, wrong: 0, errors: {}, failovers: 0, joined: 0, drained: 0, killed: 0 };

    async function addNode() {
      // Some of those that it is told of may leave while it starts.
      const joins = live.length > 0 ? [0, 1, 2].flatMap(() => ['--join', pick(live).address]) : [];
      const flags = ['--weights', 'f32', '--max-memory', pick(MEMORIES), '--handlers', '1', '--threads', '1'];
      const node = await servers.start('serve', 'tiny', ...flags, ...joins);
      live.push(node);
      everyNode.push(node);
    }

    /** Half of the time, one that an answer is using. */
    async function removeNode() {
      const used = [...open].flatMap(({ result }) => result.route.map(({ peerId }) => peerId));
      const busy = live.filter(({ address }) => used.includes(address.split('/').at(-1)));
      const node = pick(busy.length > 0 && random() < 0.5 ? busy : live);
      live.splice(live.indexOf(node), 1);
      const drains = random() < 0.5;
      node.child.kill(drains ? 'SIGTERM' : 'SIGKILL');
      assert.deepEqual(await node.exited, drains ? [0, null] : [null, 'SIGKILL'], node.log);
      counts[drains ? 'drained' : 'killed']++;
    }

    async function answer(index) {
      const [prompt, options] = QUESTIONS[index];
      const signal = AbortSignal.timeout(ANSWER_MS);
      const generation = client.generate(prompt, { ...options, signal });
      open.add(generation);
      try {
        const { tokenIds, text } = await generation.complete();
        const isRight = `${tokenIds} ${text}` === `${expected[index].tokenIds} ${expected[index].text}`;
        counts[isRight ? 'right' : 'wrong']++;
      } catch (error) {
        if (signal.aborted || !(error instanceof SepalError) || error.status === 500) throw error;
        counts.errors[error.code] = (counts.errors[error.code] ?? 0) + 1;
        await sleep(error.retryAfterMs ?? 250);
      } finally {
        counts.failovers += generation.result.failovers;
        open.delete(generation);
      }
    }

    await addNode();
    while (live.length < NODES) await Promise.all(Array.from({ length: Math.min(4, NODES - live.length) }, addNode));
    client = await SwarmClient.connect({ model: 'tiny', weights: 'f32', join: [live[0].address] });

    let endAtMs = performance.now() + 1000 * SECONDS;
    async function repeat(step) {
      try {
        while (performance.now() < endAtMs) await step();
      } finally {
        endAtMs = 0;
      }
    }
    const call = () => answer(Math.floor(random() * QUESTIONS.length));
    async function replace() {
      await sleep(random() * PAUSE_MS);
      await Promise.all([removeNode(), addNode()]);
      counts.joined++;
    }
    const outcomes = await Promise.allSettled(
      [...Array(CALLERS).fill(call), ...Array(REPLACERS).fill(replace)].map(repeat),
    );
    const moves = everyNode.reduce((sum, { log }) => sum + log.split('Moving from blocks').length - 1, 0);
    console.log(`      ${JSON.stringify({ ...counts, moves })}`);
    for (const { reason } of outcomes) assert.ifError(reason);
    assert.equal(counts.wrong, 0);
    assert.ok(counts.right > 0 && counts.failovers > 0);
    for (const { child, log } of live) assert.equal(child.exitCode ?? child.signalCode, null, log);

    // They are still one swarm, and hold nothing.
    const isAtRest = async () => {
      const { nodes, missing } = await client.status();
      return (
        nodes.length === NODES && missing.length === 0 && nodes.every(({ report }) => report?.gauges.sessions === 0)
      );
    };
    await until(isAtRest, 'every node to be found, with no session', ANSWER_MS);
  });
});
