import { Command, CommanderError } from 'commander';
import { noop } from '../async.js';
import { SepalError } from '../errors.js';
import { PACKAGE } from '../package-name.js';
import { VERSION } from '../version.js';
import { printable } from './printable.js';

const BAD_USAGE = 2;

/** Runs the command that this process's arguments name, and sets the exit code. Each of `commands` adds one. */
export async function runProgram(description: string, commands: ((program: Command) => void)[]): Promise<void> {
  const program = new Command(PACKAGE)
    .description(description)
    .version(VERSION)
    .showHelpAfterError('(--help lists the options)')
    .exitOverride();

  // A reader that has gone is no reason to stop a node, or to print a stack.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', noop);

  for (const add of commands) add(program);

  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : BAD_USAGE;
    else if (error instanceof SepalError) {
      console.error(`error: ${printable(error.message)}`);
      process.exitCode = error.code === 'INVALID_ARGUMENT' ? BAD_USAGE : 1;
    } else throw error;
  }
}
