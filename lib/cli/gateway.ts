import { createPrivateKey, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import type { Command } from 'commander';
import { messageOf, SepalError } from '../errors.js';
import type { GatewayOptions, ServerOptions } from '../gateway/options.js';
import type { ClientOptions, SwarmNode } from '../swarm/index.js';
import type { Logger } from '../swarm/log.js';
import {
  addClientModelFlags,
  addJoinFlags,
  addNoDraftFlag,
  byteSize,
  type DraftFlags,
  type JoinFlags,
  type ModelFlags,
  TOKEN_MODEL_HELP,
  toMs,
  wantsDrafts,
  wholeNumber,
} from './flags.js';
import { repeated, repeatedLines } from './shared-flags.js';
import { addSwarmFlag } from './kept.js';
import { openClient } from './model.js';
import { untilStopped } from './terminal.js';

export interface GatewayFlags extends DraftFlags {
  host?: string;
  port?: number;
  apiKey?: string[];
  open?: boolean;
  tlsCert?: string;
  tlsKey?: string;
  allowOrigin?: string[];
  allowHost?: string[];
  modelName?: string;
  maxRunning?: number;
  maxQueued?: number;
  maxQueuedBytes?: number;
  maxWait?: number;
  maxBody?: number;
  keepSessions?: number;
  keepFor?: number;
  drainTimeout?: number;
}

/** An HTTP server that a command runs until it is stopped. */
export interface Front {
  readonly url: string;
  close(): Promise<void>;
}

const DEFAULT_PORT = 8000;

export const portNumber = wholeNumber(0, 65_535);

const seconds = wholeNumber(1, 86_400);

/** All but `--port`, `--open` and `--drain-timeout`, whose meaning depends on the command. */
export const addGatewayFlags = (command: Command): Command =>
  command
    .option(
      '--host <address>',
      'of the HTTP server; 0.0.0.0 serves other machines, and needs a key (default: 127.0.0.1)',
    )
    .option('--api-key <key>', 'ask for this key; can be repeated (default: SEPAL_API_KEY)', repeatedLines)
    .option('--tls-cert <file>', 'serve HTTPS with this certificate, in PEM')
    .option('--tls-key <file>', "the certificate's private key, in PEM")
    .option('--allow-origin <origin>', "let this origin's pages call it, or '*'; can be repeated", repeated)
    .option('--allow-host <name>', 'without a key, answer to this host name too; can be repeated', repeated)
    .option('--model-name <id>', 'the id in /v1/models (default: the model as it was given)')
    .option('--max-running <n>', 'requests in flight (default: 16)', wholeNumber(1, 512))
    .option('--max-queued <n>', 'requests that wait (default: 256)', wholeNumber(0, 2048))
    .option('--max-queued-bytes <size>', 'what they hold together (default: 128MB)', byteSize)
    .option('--max-wait <seconds>', 'how long a request may wait (default: 120)', seconds)
    .option('--max-body <size>', 'of a request (default: 8MB)', byteSize)
    .option('--keep-sessions <n>', 'KV caches kept for a next turn; 0 is no reuse (default: 16)', wholeNumber(0, 4096))
    .option('--keep-for <seconds>', 'how long each is kept (default: 120)', seconds);

export function addGateway(program: Command): void {
  const command = program
    .command('gateway')
    .description("put OpenAI's API in front of a swarm")
    .argument('[model]', TOKEN_MODEL_HELP)
    .option('--port <n>', '0 takes a free one', portNumber, DEFAULT_PORT)
    .option('--open', 'allow a --host beyond loopback without a key, so that anyone can use it')
    .option('--drain-timeout <seconds>', 'how long requests get before a stop (default: 30)', wholeNumber(0, 86_400));
  addJoinFlags(addClientModelFlags(addNoDraftFlag(addGatewayFlags(addSwarmFlag(command)))), 'info').action(
    (model: string | undefined, flags: GatewayFlags & JoinFlags & ModelFlags) =>
      untilStopped((signal) => run(model, flags, signal)),
  );
}

async function readTls({ tlsCert, tlsKey }: GatewayFlags): Promise<ServerOptions['tls']> {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (!tlsCert || !tlsKey) throw new SepalError('INVALID_ARGUMENT', 'Give both --tls-cert and --tls-key');
  try {
    const tls = { cert: await readFile(tlsCert), key: await readFile(tlsKey) };
    if (new X509Certificate(tls.cert).checkPrivateKey(createPrivateKey(tls.key))) return tls;
    throw new Error('the key belongs to another certificate');
  } catch (error) {
    const what = `${tlsCert} and ${tlsKey} as a certificate and its key in PEM`;
    throw new SepalError('INVALID_ARGUMENT', `Cannot use ${what}: ${messageOf(error)}`);
  }
}

/** It refuses bad flags, so call it before anything slow. An empty SEPAL_API_KEY is one: a key was surely meant. */
export async function serverOptions(flags: GatewayFlags): Promise<ServerOptions> {
  const { Access } = await import('../gateway/access.js');
  const { checkExposure } = await import('../gateway/exposure.js');
  const { host, port, open, apiKey: apiKeys = [], allowOrigin: allowOrigins, allowHost: allowHosts } = flags;
  if (apiKeys.length === 0 && process.env.SEPAL_API_KEY !== undefined)
    throw new SepalError('INVALID_ARGUMENT', 'SEPAL_API_KEY is set, but empty');
  const options = { host, port, open, apiKeys, allowOrigins, allowHosts, tls: await readTls(flags) };
  void new Access(options);
  await checkExposure(options);
  return options;
}

const withoutInfo = (logger: Logger | undefined): Logger | undefined =>
  logger && { debug: logger.debug.bind(logger), info: logger.debug.bind(logger), warn: logger.warn.bind(logger) };

/** Owns the client that it connects. */
export async function startGateway(
  name: string,
  flags: GatewayFlags,
  server: ServerOptions,
  joining: ClientOptions,
  node?: SwarmNode,
): Promise<Front> {
  const [{ Gateway }, { SwarmClient }] = await Promise.all([
    import('../gateway/index.js'),
    import('../swarm/index.js'),
  ]);
  const client = await SwarmClient.connect({
    ...joining,
    // The node tells of the same members as they come and go.
    logger: node ? withoutInfo(joining.logger) : joining.logger,
    drafts: wantsDrafts(flags),
    maxKeptSessions: flags.keepSessions,
    keepMs: toMs(flags.keepFor),
  });
  const options: GatewayOptions = {
    ...server,
    client,
    node,
    logger: joining.logger,
    modelName: flags.modelName ?? name,
    maxRunningRequests: flags.maxRunning,
    maxQueuedRequests: flags.maxQueued,
    maxQueuedBytes: flags.maxQueuedBytes,
    maxWaitMs: toMs(flags.maxWait),
    maxBodyBytes: flags.maxBody,
    drainTimeoutMs: toMs(flags.drainTimeout),
  };
  try {
    const gateway = await Gateway.start(options);
    return { url: gateway.url, close: () => gateway.close().finally(() => client.close()) };
  } catch (error) {
    await client.close();
    throw error;
  }
}

async function run(
  model: string | undefined,
  flags: GatewayFlags & JoinFlags & ModelFlags,
  signal: AbortSignal,
): Promise<void> {
  const server = await serverOptions(flags);
  const { name, options: joining } = await openClient(model, flags, signal);
  const gateway = await startGateway(name, flags, server, joining);
  console.log(`listening ${gateway.url}`);
  if (!signal.aborted) await once(signal, 'abort');
  joining.logger.info({}, 'Draining. A second signal stops the gateway at once.');
  await gateway.close();
}
