// Tokens among a command's arguments, as a shell hands them over after a paste.
import type { Command } from 'commander';
import { findToken, isTokenPiece } from '../swarm/invitation/spelling.js';
import { isAddress } from './join-values.js';

/** The most lines that a token is looked for in. */
const MAX_PIECES = 32;
/** The words of the line that `serve` shows, perhaps with a prompt, quotes or backticks before them. */
const PASTED_WORD = /^[$>#%`'"]*(npx|sepal|join)?$/;

/** The token that starts in the first of `words`, and how many of them it takes. */
function tokenAt(words: readonly string[]): { token: string; count: number } | undefined {
  let found = findToken(words[0]!);
  let count = 1;
  while (found?.missing !== 0 && count < words.length && isTokenPiece(words[count]!)) {
    found = findToken(words.slice(0, ++count).join(' '));
  }
  const startsLater = findToken(words.slice(1, count).join(' '));
  return found && !startsLater ? { token: found.word, count } : undefined;
}

/** Makes one word of a token that was wrapped or split, and drops a second `sepal join` before it. */
export function gatherToken(args: readonly string[]): string[] {
  // The soak takes no token. One among its arguments is part of a command that it runs.
  if (args[0] === 'soak') return [...args];
  for (let first = 1; first < args.length; first++) {
    const found = isAddress(args[first]!) ? undefined : tokenAt(args.slice(first, first + MAX_PIECES));
    if (!found) continue;
    const [flag = ''] = /^--[\w-]+=/.exec(args[first]!) ?? [];
    const isPasted = (word: string): boolean => !flag && PASTED_WORD.test(word);
    let start = first;
    while (start > 1 && isPasted(args[start - 1]!)) start--;
    const rest = args.slice(first + found.count);
    return [...args.slice(0, start), flag + found.token, ...(/^[`'"]+$/.test(rest[0] ?? '') ? rest.slice(1) : rest)];
  }
  return [...args];
}

/** Other users see a process's arguments in `ps`, until its title replaces them. */
export function hideFromProcessList(args: readonly string[]): void {
  const hidden = args.map((word) => (findToken(word) ? '[token]' : word));
  if (hidden.some((word, index) => word !== args[index])) process.title = ['sepal', ...hidden].join(' ');
}

/** Anywhere else it would be printed, or sent to the hub as a model's name. */
export function refuseStrayToken(command: Command): void {
  const { join: _, ...flags } = command.opts();
  const words = [...Object.values(flags).flat(), ...(command.name() === 'join' ? [] : command.args)];
  if (words.some((word) => typeof word === 'string' && findToken(word))) {
    command.error('error: give a token as `sepal join TOKEN`, or after --join');
  }
}
