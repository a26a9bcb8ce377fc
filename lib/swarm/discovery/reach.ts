// What the flags allow a host to listen on and to dial. No I/O.
import type { Multiaddr } from '@multiformats/multiaddr';
import { invalid, SepalError } from '../../errors.js';
import { isLoopback, parseAddress } from '../net/addresses.js';
import { MAX_ADDRESSES_PER_PEER } from './table.js';

const MAX_JOIN_ADDRESSES = 256;

export interface ReachOptions {
  /** Addresses of members. One that answers is enough. */
  readonly join?: readonly string[] | undefined;
  /** Addresses where members once were. As `join`, but any may be stale: only the silence of all is a failure. */
  readonly remembered?: readonly string[] | undefined;
  /** A node's default is a free port on loopback. */
  readonly listen?: readonly string[] | undefined;
  /** What peers are told to dial, in place of `listen`. */
  readonly announce?: readonly string[] | undefined;
  /** Finds nodes by mDNS. */
  readonly lan?: boolean | undefined;
  /** A file from `sepal keygen`, or the key's 32 bytes. Only peers with the same key can connect. */
  readonly swarmKey?: string | Uint8Array | undefined;
  /** Lets a node listen beyond loopback without a key, where anyone who can reach it is a member. */
  readonly open?: boolean | undefined;
  /** Joins Petals' DHT too, and takes peers without Sepal's version, model identity and push token. */
  readonly petals?: boolean | undefined;
}

interface Reach {
  readonly join: Multiaddr[];
  readonly remembered: Multiaddr[];
  readonly listen: string[];
  readonly announce: string[];
  readonly loopbackOnly: boolean;
}

function parseAll(texts: readonly string[] = [], use: 'join' | 'listen' | 'announce', max: number): Multiaddr[] {
  if (!Array.isArray(texts) || texts.length > max) throw invalid(use, `a list of at most ${max} addresses`, texts);
  const addresses = texts.map((text: string) => parseAddress(text, use));
  return [...new Map(addresses.map((address) => [address.toString(), address])).values()];
}

function keyAdvice({ petals }: ReachOptions, flags: string): string {
  const risk = 'let anyone who can reach this node join, read prompts and falsify answers';
  if (petals) return `With --petals there can be no key. Stay on loopback, or to ${risk}, add --open${flags}.`;
  const safe = 'Start the first node with --share, and run the "sepal join TOKEN" that it shows on each other machine';
  return `${safe}. Or add --swarm-key FILE${flags}. To ${risk}, give --open in place of the key.`;
}

export function planReach(options: ReachOptions, serves: boolean): Reach {
  const join = parseAll(options.join, 'join', MAX_JOIN_ADDRESSES);
  const remembered = parseAll(options.remembered, 'join', MAX_JOIN_ADDRESSES);
  const remote = join.find((address) => !isLoopback(address));
  if (!serves) {
    if (join.length + remembered.length === 0 && !options.lan) {
      throw new SepalError(
        'INVALID_ARGUMENT',
        'Say which swarm to use: give --join with the address of a node, or --lan',
      );
    }
    const loopbackOnly = !remote && remembered.every(isLoopback) && !options.lan;
    return { join, remembered, listen: [], announce: [], loopbackOnly };
  }
  const listen = parseAll(options.listen, 'listen', MAX_ADDRESSES_PER_PEER).map(String);
  const announce = parseAll(options.announce, 'announce', MAX_ADDRESSES_PER_PEER).map(String);
  if (listen.length === 0) listen.push('/ip4/127.0.0.1/tcp/0');
  const loopbackOnly = listen.every(isLoopback);
  const outside = announce.find((address) => !isLoopback(address));
  const remoteUse = remote ? `join ${remote.toString()}` : outside ? `announce ${outside}` : options.lan && 'use --lan';
  const { swarmKey, open = false } = options;
  if (typeof open !== 'boolean') throw invalid('open', 'true or false', open);
  const mayListen = swarmKey !== undefined || open;
  if (loopbackOnly && remoteUse) {
    const problem = `Cannot ${remoteUse} while listening only on loopback, where other machines cannot reach this node`;
    const flag = '--listen 0.0.0.0:31330';
    const advice = mayListen ? `Add ${flag}, or another address of this machine.` : keyAdvice(options, ` ${flag}`);
    throw new SepalError('INVALID_ARGUMENT', `${problem}. ${advice}`);
  }
  if (!loopbackOnly && !mayListen) {
    const problem = `Cannot listen on ${listen.find((address) => !isLoopback(address))} without a swarm key`;
    throw new SepalError('INVALID_ARGUMENT', `${problem}. ${keyAdvice(options, '')}`);
  }
  return { join, remembered, listen, announce, loopbackOnly };
}

/** For a POSIX shell. */
export const quote = (word: string): string =>
  /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;

/** What to run to add a node beside the one at `address`. */
export function joinCommand(
  model: string,
  address: string,
  flags: { [Name in 'dhtPrefix' | 'revision']?: string | undefined } & Pick<ReachOptions, 'swarmKey' | 'petals'>,
): string {
  const { swarmKey, petals, dhtPrefix, revision } = flags;
  const words = ['sepal', 'serve', model, '--join', address];
  if (!isLoopback(address)) words.push('--listen', address.startsWith('/ip6/') ? '[::]:0' : '0.0.0.0:0');
  if (revision !== undefined) words.push('--revision', revision);
  if (swarmKey !== undefined) words.push('--swarm-key', typeof swarmKey === 'string' ? swarmKey : 'FILE');
  else if (!isLoopback(address)) words.push('--open');
  if (petals) words.push('--petals');
  if (dhtPrefix !== undefined) words.push('--dht-prefix', dhtPrefix);
  return words.map(quote).join(' ');
}
