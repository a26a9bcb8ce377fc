import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { toExtras } from '#lib/swarm/announcement.js';
import { startNetwork } from '#lib/swarm/discovery/network.js';
import { serveUnary } from '#lib/swarm/net/unary.js';
import { encodeInfo } from '#lib/swarm/wire/info.js';
import { RPC_INFO } from '#lib/swarm/wire/protocols.js';

export const MODEL = { model: 'tiny', identity: 'abc' };
export const ANNOUNCEMENT = {
  ...MODEL,
  modelBlocks: 8,
  prefix: 'tiny',
  state: 'joining',
  pinned: false,
  freeKvBytes: 0,
  kvBytes: 64,
};

export function recordingLogger() {
  const lines = { debug: [], info: [], warn: [] };
  const record = (level) => (fields, message) => lines[level].push(`${message} ${JSON.stringify(fields)}`);
  return { lines, debug: record('debug'), info: record('info'), warn: record('warn') };
}

/** A node that only answers rpc_info. Its replies are made at once, and sent once `hold` has resolved. */
export async function fakeNode({ model = MODEL, says, extras, ...options } = {}) {
  const node = {
    says: { ...ANNOUNCEMENT, ...model, ...says },
    askedBy: [],
    hold: Promise.resolve(),
    logger: recordingLogger(),
  };
  const answer = async (network, { peer }) => {
    node.askedBy.push(String(peer));
    const reply = encodeInfo({
      version: 'fake',
      cacheTokensAvailable: 0,
      extras: { ...toExtras({ ...node.says, links: network.announcedLinks() }), ...extras },
    });
    await node.hold;
    return reply;
  };
  const serve = (host, network) => serveUnary(host, RPC_INFO, (_, call) => answer(network, call));
  const network = await startNetwork({ logger: node.logger, ...options }, { serves: true, model, serve });
  return Object.assign(node, network, { id: String(network.host.peerId), address: network.addresses()[0] });
}

/** Gives each spec of the suite a way to start nodes and clients, and closes them afterwards. */
export function useSwarm() {
  const started = [];
  const own = (starting) => (started.push(starting), starting);
  afterEach(() =>
    Promise.all(
      started.splice(0).map((each) =>
        each.then(
          (network) => network.close(),
          () => {},
        ),
      ),
    ),
  );
  return {
    node: (options) => own(fakeNode(options)),
    client: (options, role = { model: MODEL }) => own(startNetwork(options, { serves: false, ...role })),
  };
}

/** Returns a function from a file's name to its path, in a folder that lasts for one spec. */
export function useFolder() {
  let folder;
  beforeEach(async () => (folder = await mkdtemp(join(tmpdir(), 'sepal-keys-'))));
  afterEach(() => rm(folder, { recursive: true }));
  return (name) => join(folder, name);
}

export const idsOf = (nodes) => nodes.map(({ id }) => id).sort();
export const membersOf = ({ directory }) =>
  directory
    .members()
    .map(({ peerId }) => peerId)
    .sort();
