// Tokens among a command's arguments, as a shell hands them over after a paste.
import type { Command } from 'commander';
import { findToken, isTokenPiece } from '../swarm/invitation/spelling.js';

/** The line that `serve` shows, perhaps with a prompt, quotes or backticks before it. */
const PASTED_WORDS = /^\W*(npx|sepal|join)?$/;
/** A token of 300 characters, wrapped in a narrow window. */
const MAX_PIECES = 32;

/** Makes one argument of a token that the shell has split, and drops a second `sepal join` before it. */
export function gatherToken(args: readonly string[]): string[] {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  for (let first = 1; first < end; first++) {
    let count = 1;
    const find = (pieces: number): ReturnType<typeof findToken> =>
      findToken(args.slice(first, first + pieces).join(' '));
    while (
      count < MAX_PIECES &&
      first + count < end &&
      isTokenPiece(args[first + count]!) &&
      find(count)?.missing !== 0
    )
      count++;
    const found = find(count);
    if (!found || found.index >= args[first]!.length) continue;
    let start = first;
    while (start > 1 && PASTED_WORDS.test(args[start - 1]!) && args[start - 1] !== '--join') start--;
    const rest = args.slice(first + count).filter((word) => !/^[`'"]+$/.test(word));
    return [...args.slice(0, start), args.slice(first, first + count).join(' '), ...rest];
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
