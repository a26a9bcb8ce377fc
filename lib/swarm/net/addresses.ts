import { isIP } from 'node:net';
import type { PeerId } from '@libp2p/interface';
import { peerIdFromString } from '@libp2p/peer-id';
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr';
import { messageOf, SepalError, show } from '../../errors.js';

const HOST_AND_PORT = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d+)$/i;
const TCP_ADDRESS = /^\/(ip4|ip6|dns|dns4|dns6)\/[^/]+\/tcp\/(\d+)(?:\/p2p\/([^/]+))?\/?$/;
const MAX_LENGTH = 512;

function toMultiaddrText(text: string): string {
  const [, bracketed, plain, port] = HOST_AND_PORT.exec(text) ?? [];
  const name = bracketed ?? plain;
  if (name === undefined) return text;
  const host = name.toLowerCase() === 'localhost' ? '127.0.0.1' : name;
  // Digits and dots are a mistyped IP address, and must not be looked up as a name.
  const protocol = bracketed ? 'ip6' : isIP(host) || /^[\d.]+$/.test(host) ? 'ip4' : 'dns';
  return `/${protocol}/${host}/tcp/${port}`;
}

/** Takes `HOST:PORT`, `[IPV6]:PORT` or a TCP multiaddr. */
export function parseAddress(text: string, use: 'join' | 'listen' | 'announce'): Multiaddr {
  const refuse = (why: string): SepalError =>
    new SepalError('INVALID_ARGUMENT', `Cannot ${use === 'listen' ? 'listen on' : use} ${show(text)}: ${why}`);
  const address = typeof text === 'string' && text.length <= MAX_LENGTH ? toMultiaddrText(text.trim()) : '';
  const [, protocol, port, peerId] = TCP_ADDRESS.exec(address) ?? [];
  if (!protocol) throw refuse('an address is HOST:PORT, or a TCP multiaddr such as /ip4/127.0.0.1/tcp/31330');
  const lowest = use === 'listen' ? 0 : 1;
  if (Number(port) < lowest || Number(port) > 65_535) throw refuse(`the port must be from ${lowest} to 65535`);
  if (use === 'listen' && protocol.startsWith('dns')) throw refuse('give an IP address of this machine, not a name');
  if (use !== 'join' && peerId) throw refuse('leave out the /p2p/ part');
  if (use === 'announce' && /^\/(ip4\/0\.0\.0\.0|ip6\/::)\//.test(address))
    throw refuse('give an address that peers can dial');
  try {
    if (peerId) peerIdFromString(peerId);
  } catch {
    throw refuse('the part after /p2p/ is not a peer ID');
  }
  try {
    return multiaddr(address.replace(/\/$/, ''));
  } catch (error) {
    throw refuse(messageOf(error));
  }
}

export const isLoopback = (address: Multiaddr | string): boolean => /^\/(ip4\/127\.|ip6\/::1\/)/.test(String(address));

export const withoutPeerId = (address: Multiaddr | string): string => String(address).replace(/\/p2p\/.*$/, '');

/** The peer that it ends in. */
export const peerIdOf = (address: Multiaddr | string): string | undefined => /\/p2p\/(\w+)$/.exec(String(address))?.[1];

/** It leads through a relay. Only a dial makes such an address, and no peer is told one. */
export const isCircuit = (address: Multiaddr): boolean => address.toString().includes('/p2p-circuit');

export const withPeerId = (address: Multiaddr | string, peerId: PeerId | string): Multiaddr =>
  multiaddr(`${withoutPeerId(address)}/p2p/${peerId.toString()}`);

/** For addresses that come from peers. Those that pass can be dialled, and are safe to print. */
export function isTcpAddress(address: string): boolean {
  try {
    return /^\/[\w./:-]+$/.test(address) && Boolean(parseAddress(address, 'join'));
  } catch {
    return false;
  }
}

export const loopbackLast = (addresses: readonly string[]): string[] =>
  [...addresses].sort((a, b) => Number(isLoopback(a)) - Number(isLoopback(b)));

/** The IP address or name that a multiaddr starts with. */
export const hostOf = (address: Multiaddr | string): string | undefined => address.toString().split('/')[2];
