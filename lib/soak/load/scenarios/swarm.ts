// Loaded only when it is asked for, because it brings libp2p and ggml.
import { SepalError } from '../../../errors.js';
import { openCheckpoint } from '../../../model/index.js';
import { returnFreedPages } from '../../../model/engine/pages.js';
import { isExact } from '../../../model/sizes.js';
import { SwarmClient } from '../../../swarm/client/client.js';
import { localNodes } from '../../../swarm/net/local.js';
import { SwarmNode } from '../../../swarm/node/main/node.js';
import { middleCuts } from '../../../swarm/rules/cuts.js';
import type { BlockRange } from '../../../swarm/wire/uids.js';
import type { Settings } from '../../options.js';
import { below, pick } from '../random.js';
import { swarmAllowances } from './allowances.js';
import type { PoolTarget, SessionContext } from '../target.js';

const PROMPTS = Array.from({ length: 16 }, (_, i) => `${i + 1} times ${i + 7} is`);
const MAX_TOKENS = 4;
const PUSH_LOSS = 0.1;
/** The client reaches this node within the process. It dials the others, so that a cut ends their sessions. */
const LOCAL_NODE = 1;

/**
 * Two nodes that stay, a third that chaos moves and replaces, and a client. They are all in this process, on
 * loopback, and are given no address but each other's.
 */
export async function startSwarm({ model: name = 'tiny', ...settings }: Settings): Promise<PoolTarget> {
  const { chaos, handlers, signal } = settings;
  const model = await openCheckpoint(name, { signal });
  const weights = settings.weights ?? (model.gguf ? undefined : 'f32');
  const { blocks: end, cuts } = model.config;
  const starts = middleCuts(model.config)
    .slice(0, 2)
    .sort((a, b) => a - b);
  if (starts.length < 2) {
    const has = `a range of ${name} can start and end only at ${cuts.join(', ')}`;
    throw new SepalError('INVALID_ARGUMENT', `The swarm scenario needs a model of 3 parts, and ${has}`);
  }
  const half = starts[0]!;
  // Nothing else has the first blocks, so the first node sees every session and can count them.
  const ranges = starts.map((start) => ({ start, end }));
  const nodes: SwarmNode[] = [];
  const startNode = async (blocks: BlockRange): Promise<SwarmNode> => {
    const join = nodes[0]?.addresses;
    const node = await SwarmNode.start({ model, weights, blocks, handlers, join, pushLoss: chaos ? PUSH_LOSS : 0 });
    if (nodes.length !== LOCAL_NODE) localNodes.delete(node.peerId);
    return node;
  };
  let client: SwarmClient | undefined;
  let fault = Promise.resolve();
  const close = async (): Promise<void> => {
    await Promise.allSettled([fault]); // A fault in progress may still start a node.
    await client?.close();
    await Promise.all(nodes.map((node) => node.destroy()));
  };

  const expected: number[][] = [];
  try {
    for (const blocks of [{ start: 0, end: half }, ranges[0]!, ranges[0]!]) nodes.push(await startNode(blocks));
    client = await SwarmClient.connect({ model, weights, join: nodes[0]!.addresses, maxKeptSessions: 4, keepMs: 200 });
    for (const prompt of PROMPTS) {
      expected.push((await client.generate(prompt, { raw: true, maxTokens: MAX_TOKENS }).complete()).tokenIds);
    }
  } catch (error) {
    await close();
    throw error;
  }

  async function drive({ random, signal: ended }: SessionContext): Promise<boolean> {
    const which = below(random, PROMPTS.length);
    const maxTokens = 1 + below(random, MAX_TOKENS);
    const leaves = random() < 0.2;
    const options = { raw: true, maxTokens, pushes: random() < 0.9, reuseKey: random() < 0.1 ? '' : undefined };
    const generation = client!.generate(PROMPTS[which]!, { ...options, signal: ended });
    for await (const _ of generation) if (leaves) return true;
    const [got, wanted] = [generation.result.tokenIds.join(), expected[which]!.slice(0, maxTokens).join()];
    // Only f32 promises the same tokens on every route and in every batch.
    if (isExact(model.config, weights) && got !== wanted)
      throw new Error(`the swarm answered with tokens ${got}, not ${wanted}`);
    return false;
  }

  async function killAndJoin(): Promise<void> {
    await nodes[2]!.destroy();
    nodes[2] = await startNode(ranges[0]!);
  }

  async function joinAndDrain(): Promise<void> {
    const [old] = nodes.splice(2, 1, await startNode(ranges[0]!));
    await old!.close();
  }

  return {
    pools: () => Object.fromEntries(nodes.flatMap(({ pool }, i) => (pool ? [[`node ${i + 1}`, pool]] : []))),
    threads: () => client.threads,
    allowances: swarmAllowances(chaos),
    async gauges() {
      const gauges: Record<string, number> = {};
      const add = (key: string, value = 0): number => (gauges[key] = (gauges[key] ?? 0) + value);
      for (const [key, value] of Object.entries(await client.gauges())) add(`client.${key}`, value);
      for (const { gauges: own } of await Promise.all(nodes.map((node) => node.stats()))) {
        for (const key of ['streams', 'kvBytes', 'outgoingPushes', 'outgoingPushBytes']) add(`node.${key}`, own[key]);
      }
      return gauges;
    },
    // malloc keeps tens of megabytes of a node that has gone, which would look like growth.
    trim: returnFreedPages,
    drive,
    faults: {
      'cut-connection': async (random) => {
        const reason = new SepalError('PEER_LOST', 'The soak cut the connection');
        // Routes may avoid the third node, and then a cut there would end no session.
        const isThirdUsed = (await nodes[2]!.stats()).gauges.streams > 0;
        const dialled = isThirdUsed ? [nodes[0]!, nodes[2]!] : [nodes[0]!];
        for (const connection of pick(random, dialled).host.getConnections()) connection.abort(reason);
      },
      'killed-node': () => (fault = killAndJoin()),
      'joined-node': () => (fault = joinAndDrain()),
      'moved-node': () => (fault = nodes[2]!.move(ranges.find(({ start }) => start !== nodes[2]!.blocks?.start)!)),
    },
    close,
  };
}
