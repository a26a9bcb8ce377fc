// What the flags allow a host to listen on and to dial. No I/O.
import type { Multiaddr } from '@multiformats/multiaddr';
import { invalid, SepalError } from '../../errors.js';
import { isLoopback, parseAddress } from '../addresses.js';
import { MAX_ADDRESSES_PER_PEER } from './table.js';

const MAX_JOIN_ADDRESSES = 256;

export interface ReachOptions {
  /** Addresses of members. One that answers is enough. */
  readonly join?: readonly string[] | undefined;
  /** A node's default is a free port on loopback. */
  readonly listen?: readonly string[] | undefined;
  /** What peers are told to dial, in place of `listen`. */
  readonly announce?: readonly string[] | undefined;
  /** Finds nodes by mDNS. */
  readonly lan?: boolean | undefined;
}

interface Reach {
  readonly join: Multiaddr[];
  readonly listen: string[];
  readonly announce: string[];
  readonly loopbackOnly: boolean;
}

function parseAll(texts: readonly string[] = [], use: 'join' | 'listen' | 'announce', max: number): Multiaddr[] {
  if (!Array.isArray(texts) || texts.length > max) throw invalid(use, `a list of at most ${max} addresses`, texts);
  const addresses = texts.map((text: string) => parseAddress(text, use));
  return [...new Map(addresses.map((address) => [address.toString(), address])).values()];
}

export function planReach(options: ReachOptions, serves: boolean): Reach {
  const join = parseAll(options.join, 'join', MAX_JOIN_ADDRESSES);
  const remote = join.find((address) => !isLoopback(address));
  if (!serves) {
    if (join.length === 0 && !options.lan) {
      throw new SepalError(
        'INVALID_ARGUMENT',
        'Say which swarm to use: give --join with the address of a node, or --lan',
      );
    }
    return { join, listen: [], announce: [], loopbackOnly: !remote && !options.lan };
  }
  const listen = parseAll(options.listen, 'listen', MAX_ADDRESSES_PER_PEER).map(String);
  const announce = parseAll(options.announce, 'announce', MAX_ADDRESSES_PER_PEER).map(String);
  if (listen.length === 0) listen.push('/ip4/127.0.0.1/tcp/0');
  const loopbackOnly = listen.every(isLoopback);
  const outside = announce.find((address) => !isLoopback(address));
  const wish = remote ? `join ${remote.toString()}` : outside ? `announce ${outside}` : options.lan && 'use --lan';
  if (loopbackOnly && wish) {
    throw new SepalError(
      'INVALID_ARGUMENT',
      `Cannot ${wish} while listening only on loopback, where other machines cannot reach this node. Add --listen 0.0.0.0:31330, or another address of this machine.`,
    );
  }
  return { join, listen, announce, loopbackOnly };
}

/** For a POSIX shell. */
const quote = (word: string): string => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

/** What to run to add a node beside the one at `address`. */
export function joinCommand(
  model: string,
  address: string,
  flags: { [Name in 'swarmKey' | 'dhtPrefix' | 'revision']?: string | undefined } & { petals?: boolean | undefined },
): string {
  const { swarmKey, petals, dhtPrefix, revision } = flags;
  const words = ['sepal', 'serve', model, '--join', address];
  if (!isLoopback(address)) words.push('--listen', address.startsWith('/ip6/') ? '[::]:0' : '0.0.0.0:0');
  if (revision !== undefined) words.push('--revision', revision);
  if (swarmKey !== undefined) words.push('--swarm-key', swarmKey);
  if (petals) words.push('--petals');
  if (dhtPrefix !== undefined) words.push('--dht-prefix', dhtPrefix);
  return words.map(quote).join(' ');
}
