import { once } from 'node:events';
import { type Command, Option } from 'commander';
import type { ServerOptions } from '../gateway/options.js';
import type { NetworkOptions } from '../swarm/discovery/network.js';
import type { Logger } from '../swarm/log.js';
import type { BlockRange } from '../swarm/wire/uids.js';
import {
  addJoinFlags,
  addModelFlags,
  addNoDraftFlag,
  blockRange,
  byteSize,
  type ModelFlags,
  TOKEN_MODEL_HELP,
  toMs,
  wantsDrafts,
  wholeNumber,
} from './flags.js';
import { addGatewayFlags, type Front, type GatewayFlags, portNumber, serverOptions, startGateway } from './gateway.js';
import { isAddress } from './join-values.js';
import { addMemberFlags, asMember, checkReach, findOwnSwarm, type MemberFlags } from './member.js';
import { type OpenModel, openModel } from './model.js';
import { chooseModel, type ModelChoice, modelToShare } from './swarm-model.js';
import type { Swarm } from './swarm.js';
import { createLogger, untilStopped } from './terminal.js';

export interface ServeFlags extends MemberFlags, ModelFlags, GatewayFlags {
  blocks?: BlockRange;
  numBlocks?: number;
  handlers?: number;
  maxMemory?: number;
  kvBudget?: number;
  peerShare?: number;
  /** False after `--no-draft`. */
  draft?: string | false;
  metricsPort?: number;
}

export function addServeFlags(command: Command): Command {
  addMemberFlags(command)
    .addOption(
      new Option('--blocks <a:b>', 'serve these, and never move; B is excluded')
        .argParser(blockRange)
        .conflicts('numBlocks'),
    )
    .option(
      '--num-blocks <n>',
      'serve this many, where the swarm is weakest (default: a share that fits its memory and speed)',
      wholeNumber(1),
    )
    .option('--max-memory <size>', 'for weights and KV cache (default: 70% of what the device has free)', byteSize)
    .option('--kv-budget <size>', "for the KV cache (default: enough for the model's context, if that fits)", byteSize)
    .option(
      '--peer-share <percent>',
      'of the KV budget that one client may hold while others want room (default: 75)',
      wholeNumber(1, 100),
    )
    .option(
      '--draft <model>',
      'a small model with the same vocabulary, to guess tokens ahead on the node with the last block',
    )
    .option('--open', 'allow listening beyond loopback without a key, so that anyone can join or ask')
    .option('--handlers <n>', 'handler threads (default: 2)', wholeNumber(1, 64))
    .option(
      '--drain-timeout <seconds>',
      'how long open sessions get before a move or a stop (default: 30)',
      wholeNumber(0, 86_400),
    );
  addJoinFlags(addModelFlags(addNoDraftFlag(command)), 'info')
    .optionsGroup('HTTP:')
    .option('--port <n>', "serve OpenAI's API, the page, /health and /metrics here; 0 takes a free one", portNumber)
    .addOption(
      new Option('--metrics-port <n>', 'serve only /health and /metrics here').argParser(portNumber).conflicts('port'),
    );
  const firstHttpFlag = command.options.length;
  return addGatewayFlags(command).hook('preAction', () => {
    const flags = command.opts<ServeFlags>();
    // Variables may be set for other commands too.
    const stray = command.options
      .slice(firstHttpFlag)
      .find((option) => command.getOptionValueSource(option.attributeName()) === 'cli');
    if (stray && (flags.port ?? flags.metricsPort) === undefined) {
      const hint = stray.long === '--host' ? '. Peers reach the node at --listen' : '';
      command.error(`error: ${stray.long} is for the HTTP server, so it needs --port${hint}`);
    }
  });
}

export function addServe(program: Command): void {
  const command = program
    .command('serve')
    .description("serve some of a model's blocks to a swarm")
    .argument('[model]', TOKEN_MODEL_HELP);
  addServeFlags(command).action((model: string | undefined, flags: ServeFlags) => {
    if (model === undefined && (flags.join ?? []).every(isAddress))
      command.error("error: missing required argument 'model'");
    return untilStopped((signal) => serve(model, flags, signal));
  });
}

/** `given` is MODEL. */
export async function serve(
  given: string | undefined,
  flags: ServeFlags,
  signal: AbortSignal,
  find = (logger: Logger): Promise<Swarm> => findOwnSwarm(flags, 'node', given, logger),
): Promise<void> {
  const port = flags.port ?? flags.metricsPort;
  const server = port === undefined ? undefined : await serverOptions({ ...flags, port });
  const logger = await createLogger(flags.logLevel);
  const swarm = await find(logger);
  // Before the model is opened, which can take long.
  const { loopbackOnly } = await checkReach(flags, swarm);
  const choice = await chooseModel(given, flags, swarm, 'run `sepal join TOKEN --model PATH`');
  const opened = await openModel(choice, flags, logger, signal);
  const { weights, model, copy } = await modelToShare(opened.model, choice, swarm, flags);
  await asMember(flags, swarm, { role: 'node', model, copy, logger }, (network) =>
    runNode(choice, flags, { ...opened, weights }, network, server, loopbackOnly),
  );
}

async function runNode(
  { label, revision }: ModelChoice,
  flags: ServeFlags,
  opened: OpenModel,
  network: NetworkOptions,
  server: ServerOptions | undefined,
  loopbackOnly: boolean,
): Promise<void> {
  const { SwarmNode } = await import('../swarm/index.js');
  const { blocks, numBlocks, handlers } = flags;
  const { model, logger, signal } = opened;
  // Part of a swarm that is all on this machine shares its cores, and ggml's threads wait for each other by spinning.
  const isPart =
    flags.join !== undefined || (blocks ? blocks.end - blocks.start : (numBlocks ?? Infinity)) < model.config.blocks;
  const threads = flags.threads ?? (loopbackOnly && isPart ? 1 : ('auto' as const));
  const node = await SwarmNode.start({
    ...opened,
    ...network,
    ...{ blocks, numBlocks, handlers, threads, revision },
    draft: flags.draft || undefined,
    drafts: wantsDrafts(flags),
    maxMemoryBytes: flags.maxMemory,
    kvBudgetBytes: flags.kvBudget,
    maxPeerKvPercent: flags.peerShare,
    drainTimeoutMs: toMs(flags.drainTimeout),
  });
  let front: Front | undefined;
  try {
    for (const address of node.addresses) console.log(`listening ${address}`);
    if (server && flags.port === undefined) {
      const { NodeMonitor } = await import('../gateway/index.js');
      front = await NodeMonitor.start({ ...server, node, logger });
    } else if (server) {
      const { listenAddresses } = await import('../swarm/net/host.js');
      // Not the announced addresses: they may not lead back here, and sessions with them would be dialled.
      const members = [...listenAddresses(node.host), ...(network.join ?? [])];
      // The gateway is a peer of its own, so --identity and --threads are only the node's.
      const { remembered, lan, swarmKey, petals, dhtPrefix } = network;
      const joining = { ...opened, remembered, lan, swarmKey, petals, dhtPrefix, join: members, threads: undefined };
      front = await startGateway(label, flags, server, joining, node);
    }
    if (front) console.log(`listening ${front.url}`);
    if (!signal.aborted) await once(signal, 'abort');
    logger.info({}, 'Draining. A second signal stops the node at once.');
  } finally {
    // A gateway's queued requests still need the node. A monitor outlasts it, to tell that it is draining.
    if (flags.port !== undefined) await front?.close();
    await node.close();
    await front?.close();
  }
}
