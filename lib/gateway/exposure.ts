import { lookup } from 'node:dns/promises';
import { BlockList } from 'node:net';
import { invalid, messageOf, SepalError } from '../errors.js';
import type { ServerOptions } from './options.js';

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

/** Before listening: whether other machines could use the server without a key. That is refused unless it is `open`. */
export async function checkExposure({
  host = '127.0.0.1',
  apiKeys = [],
  open = false,
}: ServerOptions): Promise<boolean> {
  // To Node, an empty host is every interface.
  if (typeof host !== 'string' || !/^\S+$/.test(host))
    throw invalid('host', 'an address or a name of this machine', host);
  if (typeof open !== 'boolean') throw invalid('open', 'true or false', open);
  if (apiKeys.length > 0) return false;
  const addresses = await lookup(host, { all: true }).catch((cause: unknown) => {
    throw new SepalError('LISTEN_FAILED', `Cannot listen on ${host}: ${messageOf(cause)}`, { cause });
  });
  if (addresses.every(({ address, family }) => LOOPBACK.check(address, family === 6 ? 'ipv6' : 'ipv4'))) return false;
  if (open) return true;
  throw new SepalError(
    'INVALID_ARGUMENT',
    `Cannot serve HTTP on ${host} without a key: anyone who can reach it could use it. ` +
      'Add --api-key KEY (the option apiKeys), or set SEPAL_API_KEY. To let everyone in, add --open (open: true).',
  );
}
