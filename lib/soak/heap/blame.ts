import { execFile, type ExecFileException } from 'node:child_process';
import { statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { type ErrorCode, SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { Suspect } from '../report/types.js';
import type { Found } from './child/suspects.js';
import { Snapshot } from './child/snapshot.js';

const CHILD = fileURLToPath(ownFile('soak/heap/child/entry.js'));
const MAX_HEAP_MB = 4_096;
const TIMEOUT_MS = 600_000;

export type Answer = Found | { code: ErrorCode; message: string };

/**
 * What grew between two heap snapshots of one life of a thread, best first, with the path that retains it. `count`
 * and `bytes` are what was added. `workBetween` is the sessions between the two: far less than a byte for each is
 * noise. Source maps are followed, also for code compiled in memory if `saveScripts` ran after the second. The graphs are held by a child process, which has ended when this settles.
 */
export async function blame(before: string, after: string, workBetween: number): Promise<Suspect[]> {
  Snapshot.check(before);
  Snapshot.check(after);

  const running = promisify(execFile)(
    process.execPath,
    [`--max-old-space-size=${MAX_HEAP_MB}`, CHILD, before, after, String(workBetween)],
    // A module that the user preloads may print, or keep the process alive.
    { env: { ...process.env, NODE_OPTIONS: '' }, timeout: TIMEOUT_MS, killSignal: 'SIGKILL' },
  );
  let answer: Answer;
  try {
    answer = JSON.parse((await running).stdout) as Answer;
  } catch (cause) {
    throw new SepalError('BLAME_FAILED', `The comparison of heap snapshots ${endOf(cause as ExecFileException)}`, {
      cause,
    });
  }
  if ('code' in answer) throw new SepalError(answer.code, answer.message);
  const ms = Math.round(statSync(after).mtimeMs - statSync(before).mtimeMs);
  return answer.suspects.map((suspect) => ({
    ...suspect,
    between: { sessions: workBetween, ms, bytes: answer.bytes },
  }));
}

function endOf({ killed, signal, stderr, message }: ExecFileException): string {
  if (killed) return `took more than ${TIMEOUT_MS / 60_000} minutes`;
  if (stderr?.includes('heap out of memory')) return `needs more than ${MAX_HEAP_MB} MB of heap`;
  return signal ? `was ended by ${signal}` : `failed: ${message}`;
}
