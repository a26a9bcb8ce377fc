import type { Command } from 'commander';
import type { GenerationResult, NodeStats, SwarmClient, SwarmNode } from '../swarm/index.js';
import {
  addLogLevel,
  addModelFlags,
  addNoDraftFlag,
  addSamplingFlags,
  type DraftFlags,
  type LogLevel,
  MODEL_HELP,
  type ModelFlags,
  type SamplingFlags,
  samplingOf,
  wantsDrafts,
} from './flags.js';
import { printAnswer } from './generate.js';
import { openModel } from './model.js';
import { createLogger, untilStopped } from './terminal.js';

interface DemoFlags extends ModelFlags, SamplingFlags, DraftFlags {
  model: string;
  chaos?: boolean;
  logLevel: LogLevel;
}

const KILL_AFTER_PIECES = 8;

export function addDemo(program: Command): void {
  const command = program
    .command('demo')
    .description('start two nodes on this machine, and have them answer a prompt')
    .argument('[prompt]', 'what to ask', 'Explain in two sentences why the sky is blue.')
    .option('--model <model>', MODEL_HELP, 'HuggingFaceTB/SmolLM2-135M-Instruct')
    .option('--chaos', 'start a spare node too, and kill a node in mid-answer');
  addLogLevel(addModelFlags(addSamplingFlags(addNoDraftFlag(command), 128)), 'error').action(
    (prompt: string, flags: DemoFlags) => untilStopped((signal) => demo(prompt, flags, signal)),
  );
}

const say = (line: string): void => void process.stderr.write(`${line}\n`);

async function demo(prompt: string, flags: DemoFlags, signal: AbortSignal): Promise<void> {
  const shared = await openModel(
    { name: flags.model, revision: flags.revision },
    flags,
    await createLogger(flags.logLevel),
    signal,
  );
  const swarm = await import('../swarm/index.js');
  const { model } = shared;
  const { middleCuts } = await import('../swarm/rules/cuts.js');
  const { blocks: end } = model.config;
  const [half = end] = middleCuts(model.config);
  const first = { start: 0, end: half };
  const ranges = [first, ...(half < end ? [{ start: half, end }] : [])];
  if (flags.chaos) ranges.push(ranges.at(-1)!);

  const nodes: SwarmNode[] = [];
  let client: SwarmClient | undefined;
  try {
    for (const blocks of ranges) {
      const node = await swarm.SwarmNode.start({ ...shared, blocks, join: nodes[0]?.addresses });
      say(
        `Node ${nodes.push(node)} serves blocks ${blocks.start}:${blocks.end} of ${model.name} at ${node.addresses[0]}`,
      );
    }
    client = await swarm.SwarmClient.connect({ ...shared, join: nodes[0]!.addresses });
    say(`\n> ${prompt}\n`);
    const generation = client.generate(prompt, { ...samplingOf(flags), drafts: wantsDrafts(flags), signal });
    const chaos = new Chaos(nodes);
    await printAnswer(generation, flags.chaos ? () => chaos.onPiece(generation.result) : undefined);
    // Once the client has closed its streams, the nodes have ended its sessions.
    await client.close();
    const stats = await Promise.all(nodes.filter((node) => node !== chaos.victim).map(statsAtRest));
    console.log(
      ['', ...(flags.chaos ? [chaos.describe(generation.result)] : []), ...summary(generation.result, stats)].join(
        '\n',
      ),
    );
  } finally {
    await client?.close();
    await Promise.all(nodes.map((node) => node.destroy()));
  }
}

/** A session's bytes come back a moment after its stream ends. What is still held after a second is reported. */
async function statsAtRest(node: SwarmNode): Promise<NodeStats> {
  const deadlineMs = performance.now() + 1000;
  for (;;) {
    const stats = await node.stats();
    if (Object.values(stats.gauges).every((held) => held === 0) || performance.now() > deadlineMs) return stats;
  }
}

function summary(result: GenerationResult, stats: NodeStats[]): string[] {
  const { tokenIds, tokensPerSecond, pushesUsed, draftedTokens, keptDraftTokens } = result;
  const sum = (of: (node: NodeStats) => number): number => stats.reduce((total, node) => total + of(node), 0);
  const held = (name: RegExp): number =>
    sum(({ gauges }) =>
      Object.entries(gauges).reduce((total, [key, value]) => total + (name.test(key) ? value : 0), 0),
    );
  const crossed = sum(({ pool }) => pool!.pushes.crossedMesh);
  return [
    `${tokenIds.length} tokens${tokensPerSecond ? ` at ${tokensPerSecond.toFixed(1)} tokens per second` : ''}`,
    `Drafts: ${draftedTokens} tokens guessed, ${keptDraftTokens} kept`,
    `Pushes: ${sum((node) => node.outgoingPushes.sent)} sent, ${pushesUsed} used, ${crossed} crossed the mesh`,
    `Still held: ${held(/^sessions$/)} sessions, ${held(/(Entries|Steps|Replies|Sends|Pushes|Tasks)$/)} queue entries, ` +
      `${held(/^kvBytes$/)} KV bytes`,
  ];
}

/** Kills the route's last node a few tokens into the answer, and times the longest pause after that. */
class Chaos {
  victim: SwarmNode | undefined;
  readonly #nodes: SwarmNode[];
  #pieces = 0;
  #afterTokens = 0;
  #lastAtMs = 0;
  #pauseMs = 0;

  constructor(nodes: SwarmNode[]) {
    this.#nodes = nodes;
  }

  onPiece({ route, tokenIds }: GenerationResult): void {
    if (this.victim) this.#pauseMs = Math.max(this.#pauseMs, performance.now() - this.#lastAtMs);
    this.#lastAtMs = performance.now();
    if (++this.#pieces !== KILL_AFTER_PIECES) return;
    this.victim = this.#nodes.find(({ peerId }) => peerId === route.at(-1)!.peerId)!;
    this.#afterTokens = tokenIds.length;
    process.stderr.write(` [node ${this.#nodes.indexOf(this.victim) + 1} killed]`);
    void this.victim.destroy();
  }

  describe({ route, failovers }: GenerationResult): string {
    if (!this.victim || failovers === 0) return 'The answer ended before a kill could interrupt it.';
    const heir = this.#nodes.findIndex(({ peerId }) => peerId === route.at(-1)!.peerId) + 1;
    const killed = `Node ${this.#nodes.indexOf(this.victim) + 1} was killed after ${this.#afterTokens} tokens`;
    return `${killed}. Node ${heir} took its place, and the nodes read the tokens again. The longest pause was ${Math.round(this.#pauseMs)} ms.`;
  }
}
