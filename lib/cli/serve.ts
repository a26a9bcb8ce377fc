import { once } from 'node:events';
import { type Command, Option } from 'commander';
import type { BlockRange } from '../swarm/wire/uids.js';
import {
  addJoinFlags,
  addModelFlags,
  addNoDraftFlag,
  blockRange,
  byteSize,
  type JoinFlags,
  MODEL_HELP,
  type ModelFlags,
  networkOf,
  toMs,
  wantsDrafts,
  wholeNumber,
} from './flags.js';
import { repeated } from './shared-flags.js';
import { addGatewayFlags, type Front, type GatewayFlags, portNumber, serverOptions, startGateway } from './gateway.js';
import { openModel } from './model.js';
import { untilStopped } from './terminal.js';

interface ServeFlags extends JoinFlags, ModelFlags, GatewayFlags {
  blocks?: BlockRange;
  numBlocks?: number;
  listen?: string[];
  announce?: string[];
  handlers?: number;
  maxMemory?: number;
  kvBudget?: number;
  peerShare?: number;
  /** False after `--no-draft`. */
  draft?: string | false;
  metricsPort?: number;
}

export function addServe(program: Command): void {
  const command = program
    .command('serve')
    .description("serve some of a model's blocks to a swarm")
    .argument('<model>', MODEL_HELP)
    .addOption(
      new Option('--blocks <a:b>', 'serve these, and never move; B is excluded')
        .argParser(blockRange)
        .conflicts('numBlocks'),
    )
    .option('--num-blocks <n>', 'serve this many, where the swarm is weakest (default: as many as fit)', wholeNumber(1))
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
    .option('--listen <address>', 'HOST:PORT or a multiaddr; can be repeated (default: 127.0.0.1:0)', repeated)
    .option('--announce <address>', 'where others reach this node, behind port forwarding or a VPN', repeated)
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
  addGatewayFlags(command).action((model: string, flags: ServeFlags) => {
    const stray = command.options.slice(firstHttpFlag).find((option) => option.attributeName() in flags);
    if (stray && (flags.port ?? flags.metricsPort) === undefined) {
      const hint = stray.long === '--host' ? '. Peers reach the node at --listen' : '';
      command.error(`error: ${stray.long} is for the HTTP server, so it needs --port${hint}`);
    }
    return untilStopped((signal) => serve(model, flags, signal));
  });
}

async function serve(name: string, flags: ServeFlags, signal: AbortSignal): Promise<void> {
  const port = flags.port ?? flags.metricsPort;
  const server = port === undefined ? undefined : await serverOptions({ ...flags, port });
  const { SwarmNode } = await import('../swarm/index.js');
  const { blocks, numBlocks, handlers, join, listen, announce, open } = flags;
  const { planReach } = await import('../swarm/discovery/reach.js');
  // Before the model is opened, which can take long.
  const { loopbackOnly } = planReach({ ...networkOf(flags), listen, announce, open }, true);
  const shared = await openModel(name, flags, signal);
  const { model, logger } = shared;
  // Part of a swarm that is all on this machine shares its cores, and ggml's threads wait for each other by spinning.
  const isPart =
    join !== undefined || (blocks ? blocks.end - blocks.start : (numBlocks ?? Infinity)) < model.config.blocks;
  const threads = flags.threads ?? (loopbackOnly && isPart ? 1 : ('auto' as const));
  const node = await SwarmNode.start({
    ...shared,
    ...networkOf(flags),
    ...{ blocks, numBlocks, handlers, listen, announce, open, threads },
    revision: flags.revision,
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
      const members = [...listenAddresses(node.host), ...(join ?? [])];
      // The gateway is a peer of its own, so --identity and --threads are only the node's.
      const joining = { ...shared, ...networkOf(flags), join: members, identity: undefined, threads: undefined };
      front = await startGateway(name, flags, server, joining, node);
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
