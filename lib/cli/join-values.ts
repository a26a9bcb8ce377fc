// A value of --join is an address, a token, or a file that holds a token. No message here quotes a token or a file.
import { createReadStream, existsSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { messageOf, SepalError, show } from '../errors.js';
import type { Invitation } from '../swarm/invitation/index.js';
import { findToken, hideTokens } from '../swarm/invitation/spelling.js';
import type { Logger } from '../swarm/log.js';

/** Room for the chat message round a token. */
const MAX_FILE_BYTES = 64 * 1024;

export const isAddress = (value: string): boolean => /^\s*(\/(ip[46]|dns[46]?)\/|\S*:\d+\s*$)/.test(value);

const refuse = (why: string): SepalError => new SepalError('INVALID_ARGUMENT', why);

/** It may be a pipe, as in `--join <(pass show swarm)`. */
async function readTokenFile(path: string, logger: Logger | undefined): Promise<string> {
  const fail = (why: string): SepalError => refuse(`Cannot read a token from ${show(path)}: ${why}`);
  const bytes = await buffer(createReadStream(path, { end: MAX_FILE_BYTES })).catch((error: unknown) =>
    Promise.reject(fail(messageOf(error))),
  );
  if (bytes.length > MAX_FILE_BYTES) throw fail(`it has more than ${MAX_FILE_BYTES} bytes`);
  // Windows PowerShell saves UTF-16, whose other bytes are zero for a token's alphabet.
  const text = bytes.toString().replaceAll('\0', '');
  if (!findToken(text))
    throw fail(text.includes('/key/swarm/') ? 'it holds a swarm key, which goes after --swarm-key' : 'it holds none');
  const file = await stat(path);
  // Not its group's bits: systemd's credentials have them set, for an access list.
  if (process.platform !== 'win32' && file.isFile() && file.mode & 0o004) {
    logger?.warn({ path }, 'Other users can open the token file. Make it private with chmod 600');
  }
  return text;
}

export async function readJoin(
  values: readonly string[] | undefined,
  logger?: Logger,
): Promise<{ invitation?: Invitation | undefined; join: string[] | undefined }> {
  const join = values?.filter(isAddress);
  const invitations: Invitation[] = [];
  for (const value of values?.filter((each) => !isAddress(each)) ?? []) {
    const { decodeToken } = await import('../swarm/invitation/index.js');
    if (
      findToken(value) ||
      /^\W*sepal\d[a-z2-7]*$/i.test(value) ||
      (hideTokens(value) !== value && !existsSync(value))
    ) {
      invitations.push(decodeToken(value));
    } else if (existsSync(value) || /[\\/]/.test(value))
      invitations.push(decodeToken(await readTokenFile(value, logger)));
    else
      throw refuse(
        `Cannot join ${show(value)}: it is no token and no file, and an address is HOST:PORT or a TCP multiaddr`,
      );
  }
  const [first] = invitations;
  if (!first) return { join };
  if (invitations.some(({ key }) => Buffer.compare(key, first.key) !== 0))
    throw refuse('The tokens are of different swarms');
  const addresses = [...new Set(invitations.flatMap((each) => each.addresses))];
  return { invitation: { key: first.key, addresses, model: invitations.find(({ model }) => model)?.model }, join };
}
