// No message here quotes a file's content, because a wrong file may be another secret.
import { randomBytes } from 'node:crypto';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { generateKeyPairFromSeed } from '@libp2p/crypto/keys';
import type { PrivateKey } from '@libp2p/interface';
import { invalid, messageOf, SepalError } from '../../errors.js';
import type { Logger } from '../log.js';

export const KEY_BYTES = 32;
/** Why a dial failed. libp2p passes on only the text of a handshake's error. */
export const OTHER_KEY = 'it has another swarm key';
const MAX_FILE_BYTES = 4_096;

/** A file is its kind's header, then the key in hexadecimal. A swarm key's header is libp2p's. */
const HEADERS = {
  'swarm key': '/key/swarm/psk/1.0.0/\n/base16/\n',
  identity: '/key/sepal/identity/1.0.0/\n/base16/\n',
};
type Kind = keyof typeof HEADERS;

const REASONS: Record<string, string> = {
  EEXIST: 'the file exists, and a key is never overwritten',
  ENOENT: 'there is no such file or folder',
  EACCES: 'permission denied',
};

const codeOf = (error: unknown): string => (error as NodeJS.ErrnoException | undefined)?.code ?? '';

function keyError(verb: string, kind: Kind, path: string, cause: unknown): SepalError {
  const why = REASONS[codeOf(cause)] ?? messageOf(cause);
  return new SepalError('INVALID_ARGUMENT', `Cannot ${verb} the ${kind} ${JSON.stringify(path)}: ${why}`, { cause });
}

function checkPath(kind: Kind, path: string): void {
  if (typeof path !== 'string' || path === '') throw invalid(`The ${kind}`, 'the name of a file', path);
}

async function writeKey(kind: Kind, path: string): Promise<void> {
  checkPath(kind, path);
  try {
    await writeFile(path, `${HEADERS[kind]}${randomBytes(KEY_BYTES).toString('hex')}\n`, {
      flag: 'wx',
      mode: 0o600,
      flush: true,
    });
  } catch (cause) {
    throw keyError('write', kind, path, cause);
  }
}

function parseKey(kind: Kind, bytes: Buffer): string {
  // Windows PowerShell saves UTF-16, whose other bytes are zero for this alphabet.
  const text = bytes
    .toString('latin1')
    .replace(/^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)/, '')
    .replaceAll('\0', '')
    .replace(/\xc2\xa0|\s/g, '');
  if (text === '') throw new Error('the file is empty');
  const [found, header = ''] =
    Object.entries(HEADERS)
      .map(([name, lines]) => [name, lines.replaceAll('\n', '')] as const)
      .find(([, start]) => text.startsWith(start)) ?? [];
  const maker = kind === 'identity' ? 'Name a file that does not exist, and one is made' : '`sepal keygen` makes one';
  if (!found) throw new Error(`it does not start with ${HEADERS[kind].split('\n', 2).join(' and ')}. ${maker}`);
  if (found !== kind) throw new Error(`it holds ${found === 'identity' ? 'an' : 'a'} ${found}. ${maker}`);
  const hex = text.slice(header.length);
  if (/[^\da-f]/i.test(hex)) throw new Error('the key has a character that is not a hexadecimal digit');
  if (hex.length !== 2 * KEY_BYTES) throw new Error(`the key has ${hex.length} digits, not ${2 * KEY_BYTES}`);
  return hex.toLowerCase();
}

async function readKey(kind: Kind, path: string, logger: Logger): Promise<string> {
  checkPath(kind, path);
  try {
    const file = await stat(path);
    if (!file.isFile()) throw new Error('it is not a regular file');
    if (file.size > MAX_FILE_BYTES) throw new Error(`it has ${file.size} bytes, too many for a key`);
    const key = parseKey(kind, await readFile(path));
    if (process.platform !== 'win32' && file.mode & 0o077) {
      logger.warn({ path }, `Other users can open the ${kind} file. Make it private with chmod 600`);
    }
    return key;
  } catch (cause) {
    throw keyError('read', kind, path, cause);
  }
}

/** Only its owner can read the file. It never overwrites one. */
export const writeSwarmKey = (path: string): Promise<void> => writeKey('swarm key', path);

/** `source` is a file, or the key itself. */
export async function readSwarmKey(source: string | Uint8Array, logger: Logger): Promise<Uint8Array> {
  if (!(source instanceof Uint8Array)) return Buffer.from(await readKey('swarm key', source, logger), 'hex');
  if (source.length === KEY_BYTES) return source;
  throw new SepalError('INVALID_ARGUMENT', `The swarm key has ${source.length} bytes, not ${KEY_BYTES}`);
}

/** Makes the file if it is missing. */
export async function loadIdentity(path: string, logger: Logger): Promise<PrivateKey> {
  checkPath('identity', path);
  await stat(path).catch(() => writeKey('identity', path));
  return generateKeyPairFromSeed('Ed25519', Buffer.from(await readKey('identity', path, logger), 'hex'));
}
