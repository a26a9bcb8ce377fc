// What a machine keeps of the swarms that it is in. No message here quotes a file, because it holds the key.
//
//   FOLDER/SWARM-MACHINE-N/member.json    for the Nth member of that swarm that runs here at one time
//   FOLDER/SWARM-MACHINE-N/identity
import { createHash } from 'node:crypto';
import { mkdir, open, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { z } from 'zod';
import { messageOf, SepalError } from '../../errors.js';
import { isTcpAddress } from '../net/addresses.js';
import { isLocked } from './lock.js';
import { sharedModelSchema } from './model.js';

const VERSION = 1;
const FILE = 'member.json';
const MAX_FILE_BYTES = 64 * 1024;
export const MAX_KEPT_MEMBERS = 256;
export const MAX_KEPT_PEERS = 32;

const recordSchema = z.object({
  key: z.string().regex(/^[\da-f]{64}$/),
  role: z.enum(['node', 'relay']),
  /** It has run with `--share`, so that flag alone leads back to this swarm. */
  shared: z.boolean(),
  model: sharedModelSchema.optional(),
  /** The absolute path of this machine's copy of the model, if it was given one. */
  copy: z.string().optional(),
  /** The one to take when no flag names one. */
  port: z.int().min(1).max(65_535).optional(),
  /** Of the last run. It is empty until a member has listened. */
  listen: z.array(z.string().refine(isTcpAddress)),
  announce: z.array(z.string().refine(isTcpAddress)),
  /** The most recently seen first. */
  peers: z.array(z.string().refine(isTcpAddress)).max(MAX_KEPT_PEERS),
});

export type MemberRecord = z.infer<typeof recordSchema>;

export interface KeptMember extends MemberRecord {
  readonly folder: string;
  /** The swarm's name. */
  readonly swarm: string;
  readonly isRunning: boolean;
}

export const hasListened = ({ listen }: MemberRecord): boolean => listen.length > 0;

export const stateFolder = (given: string | undefined): string =>
  resolve(given ?? join(process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state'), 'sepal'));

const shortHash = (purpose: string, secret: Uint8Array | string, length: number): string =>
  createHash('sha256').update(purpose).update(secret).digest('hex').slice(0, length);

/** It tells nothing of the key, so it may be shown. */
export const swarmName = (key: Uint8Array): string => shortHash('sepal swarm name', key, 8);

/** Machines that share a home folder must not take one identity, and cannot see each other's locks. */
const machineName = async (): Promise<string> =>
  shortHash('sepal machine name', await readFile('/etc/machine-id', 'utf8').catch(() => ''), 4);

export const memberFolder = async (state: string, key: Uint8Array, number: number): Promise<string> =>
  join(state, `${swarmName(key)}-${await machineName()}-${number}`);

export const stateError = (folder: string, cause: unknown): SepalError =>
  new SepalError(
    'INVALID_ARGUMENT',
    `Cannot keep a swarm in ${folder}: ${messageOf(cause)}. Name another folder with --state-dir`,
    { cause },
  );

const isMissing = (error: unknown): boolean => (error as NodeJS.ErrnoException).code === 'ENOENT';

export async function readRecord(folder: string): Promise<MemberRecord | undefined> {
  const path = join(folder, FILE);
  const refuse = (why: string): SepalError => new SepalError('INVALID_ARGUMENT', `Cannot read ${path}: ${why}`);
  let saved: { version?: unknown } | null = null;
  try {
    if ((await stat(path)).size <= MAX_FILE_BYTES) saved = JSON.parse(new TextDecoder().decode(await readFile(path)));
  } catch (error) {
    if (isMissing(error)) return undefined;
    if (!(error instanceof SyntaxError)) throw refuse(messageOf(error));
  }
  if (typeof saved?.version === 'number' && saved.version > VERSION) throw refuse('a newer release of Sepal wrote it');
  const { data } = recordSchema.safeParse(saved);
  if (!data) throw refuse('it is damaged. Delete its folder, and join again with a token from another member');
  return data;
}

/** Only the holder of the folder's lock may call it, and one call at a time. */
export async function writeRecord(folder: string, record: MemberRecord): Promise<void> {
  const draft = join(folder, `${FILE}.new`);
  {
    await using file = await open(draft, 'w', 0o600);
    await file.writeFile(`${JSON.stringify({ version: VERSION, ...record }, undefined, 2)}\n`);
    // Or a power cut could leave the new name on an empty file, and lose the key.
    await file.sync();
  }
  await rename(draft, join(folder, FILE));
}

export const deleteRecord = (folder: string): Promise<void> => rm(join(folder, FILE), { force: true });

export const makeFolder = (folder: string): Promise<unknown> => mkdir(folder, { recursive: true, mode: 0o700 });

/** With `key`, only that swarm's. It writes nothing. */
export async function keptMembers(state: string, key?: Uint8Array): Promise<KeptMember[]> {
  const names = await readdir(state).catch((error) =>
    isMissing(error) ? [] : Promise.reject(stateError(state, error)),
  );
  const pattern = new RegExp(`^${key ? swarmName(key) : '[\\da-f]{8}'}-[\\da-f]{4}-\\d+$`);
  const members: KeptMember[] = [];
  for (const name of names.filter((each) => pattern.test(each)).sort()) {
    const folder = join(state, name);
    const record = await readRecord(folder);
    if (!record) continue;
    const isRunning = await isLocked(folder).catch((error) => Promise.reject(stateError(state, error)));
    members.push({ ...record, folder, swarm: name.slice(0, 8), isRunning });
  }
  return members;
}
