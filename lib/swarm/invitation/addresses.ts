// Which of a member's addresses go into a token. No I/O.
import type { NetworkInterfaceInfo } from 'node:os';
import { isLoopback } from '../net/addresses.js';
import { MAX_TOKEN_ADDRESSES } from './token.js';

export type Interfaces = NodeJS.Dict<NetworkInterfaceInfo[]>;

/** The rest of a token's room is for peers, so that it outlasts this member. */
const MAX_OWN_ADDRESSES = 4;
/** Bridges to this machine's containers and virtual machines. Many machines have the same address on them. */
const INNER_BRIDGE = /^(docker|br-[\da-f]{12}|veth|virbr|cni|flannel|podman|lx[cd]br|incusbr|vmnet|vboxnet)/;
const PRIVATE =
  /^\/ip4\/(10|127|192\.168|169\.254|172\.(1[6-9]|2\d|3[01])|100\.(6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\.|^\/ip6\/(f[c-e]..:|::1\/)/;

export const isPrivate = (address: string): boolean => PRIVATE.test(address);

/** As the starts of multiaddrs. An IPv6 link-local address is left out, since it cannot be dialled without its device. */
function hostsOf(interfaces: Interfaces): { host: string; isLastResort: boolean }[] {
  return Object.entries(interfaces).flatMap(([device, entries = []]) =>
    entries
      .filter(({ address, internal }) => !internal && !/^fe[89ab].:/i.test(address))
      .map(({ address, family }) => ({
        host: `/${family === 'IPv4' ? 'ip4' : 'ip6'}/${address}`,
        isLastResort: INNER_BRIDGE.test(device) || address.startsWith('169.254.'),
      })),
  );
}

/** IPv6 only where the machine has such an address, because listening fails where the kernel has it switched off. */
export function everyInterface(interfaces: Interfaces, port: number): string[] {
  const hasIp6 = hostsOf(interfaces).some(({ host }) => host.startsWith('/ip6/'));
  return [`/ip4/0.0.0.0/tcp/${port}`, ...(hasIp6 ? [`/ip6/::/tcp/${port}`] : [])];
}

/** Where other machines can dial a member that listens on `listen`. */
export function ownAddresses(listen: readonly string[], interfaces: Interfaces): string[] {
  const found = listen.flatMap((address) => {
    const [, family, port] = /^(\/ip[46]\/)(?:0\.0\.0\.0|::)(\/tcp\/\d+)$/.exec(address) ?? [];
    if (!family) return [{ address, isLastResort: isLoopback(address) }];
    return hostsOf(interfaces)
      .filter(({ host }) => host.startsWith(family))
      .map(({ host, isLastResort }) => ({ address: host + port, isLastResort }));
  });
  const good = found.filter(({ isLastResort }) => !isLastResort);
  const addresses = (good.length > 0 ? good : found).map(({ address }) => address);
  if (addresses.length === 0)
    return listen.map((address) => address.replace('/0.0.0.0/', '/127.0.0.1/').replace('/::/', '/::1/'));
  // An IPv6 address is four times as long, and a machine often has several that lead the same way.
  const ip6 = addresses.filter((address) => address.startsWith('/ip6/')).slice(0, 1);
  return [
    ...addresses.filter((address) => !address.startsWith('/ip6/')).slice(0, MAX_OWN_ADDRESSES - ip6.length),
    ...ip6,
  ];
}

/** Two peers with public addresses come before the others, since they can be dialled from anywhere. */
export function tokenAddresses(own: readonly string[], peers: readonly string[]): string[] {
  const others = peers.filter((address) => !own.includes(address) && (!isLoopback(address) || own.every(isLoopback)));
  const anywhere = others.filter((address) => !isPrivate(address)).slice(0, 2);
  return [...new Set([...own.slice(0, MAX_OWN_ADDRESSES), ...anywhere, ...others])].slice(0, MAX_TOKEN_ADDRESSES);
}

/** Whether dialling `address` would lead back to a member on this machine that listens on `listen`. */
export function isOwnAddress(address: string, listen: readonly string[], interfaces: Interfaces): boolean {
  const [host = '', port] = address.split('/tcp/');
  const isHere = isLoopback(address) || hostsOf(interfaces).some((each) => each.host === host);
  return (
    listen.includes(address) ||
    (isHere && ['/ip4/0.0.0.0', '/ip6/::'].some((any) => listen.includes(`${any}/tcp/${port}`)))
  );
}
