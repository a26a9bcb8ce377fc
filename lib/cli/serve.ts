import { once } from 'node:events';
import { type Command, Option } from 'commander';
import { noop } from '../async.js';
import type { BlockRange } from '../wire/uids.js';
import {
  addJoinFlags,
  addModelFlags,
  blockRange,
  byteSize,
  type JoinFlags,
  MODEL_HELP,
  type ModelFlags,
  repeated,
  wholeNumber,
} from './flags.js';
import { createLogger, progressBar, untilStopped } from './terminal.js';

interface ServeFlags extends JoinFlags, ModelFlags {
  blocks?: BlockRange;
  numBlocks?: number;
  listen?: string[];
  announce?: string[];
  handlers?: number;
  maxMemory?: number;
  kvBudget?: number;
  peerShare?: number;
  drainTimeout?: number;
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
    .option('--max-memory <size>', 'for weights and KV cache (default: 70% of what is available)', byteSize)
    .option('--kv-budget <size>', 'for the KV cache (default: a fifth of --max-memory, up to 4GB)', byteSize)
    .option('--peer-share <percent>', 'of the KV budget that one client may hold (default: 75)', wholeNumber(1, 100))
    .option('--listen <address>', 'HOST:PORT or a multiaddr; can be repeated (default: 127.0.0.1:0)', repeated)
    .option('--announce <address>', 'where others reach this node, behind port forwarding or a VPN', repeated)
    .option('--handlers <n>', 'handler threads (default: 2)', wholeNumber(1, 64))
    .option(
      '--drain-timeout <seconds>',
      'how long open sessions get before a move or a stop (default: 30)',
      wholeNumber(0, 86_400),
    );
  addJoinFlags(addModelFlags(command), 'info').action((model: string, flags: ServeFlags) =>
    untilStopped((signal) => serve(model, flags, signal)).then(noop),
  );
}

async function serve(name: string, flags: ServeFlags, signal: AbortSignal): Promise<void> {
  const { openCheckpoint, physicalCores } = await import('../model/index.js');
  const { SwarmNode } = await import('../swarm/index.js');
  const { isLoopback, parseAddress } = await import('../swarm/addresses.js');
  const { blocks, numBlocks, weights, device, handlers, join, listen, announce, lan, swarmKey, identity } = flags;
  const logger = await createLogger(flags.logLevel);
  const onProgress = progressBar();
  const model = await openCheckpoint(name, { revision: flags.revision, onProgress, signal });
  // Part of a swarm that is all on this machine shares its cores, and ggml's threads wait for each other by spinning.
  const isLocal = (listen ?? []).every((address) => isLoopback(parseAddress(address, 'listen')));
  const isPart =
    join !== undefined || (blocks ? blocks.end - blocks.start : (numBlocks ?? Infinity)) < model.config.blocks;
  const node = await SwarmNode.start({
    ...{ model, blocks, numBlocks, weights, device, handlers, onProgress, signal },
    ...{ join, listen, announce, lan, swarmKey, identity, logger },
    threads: flags.threads ?? (isLocal && isPart ? 1 : physicalCores()),
    maxMemoryBytes: flags.maxMemory,
    kvBudgetBytes: flags.kvBudget,
    maxPeerKvPercent: flags.peerShare,
    drainTimeoutMs: flags.drainTimeout && 1000 * flags.drainTimeout,
  });
  for (const address of node.addresses) console.log(`listening ${address}`);
  if (!signal.aborted) await once(signal, 'abort');
  logger.info({}, 'Draining. A second signal stops the node at once.');
  await node.close();
}
