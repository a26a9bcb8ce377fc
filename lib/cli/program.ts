import { Command, CommanderError } from 'commander';
import { noop } from '../async.js';
import { SepalError } from '../errors.js';
import { PACKAGE } from '../package-name.js';
import { VERSION } from '../version.js';
import { printable } from './printable.js';
import { applyVariables, VARIABLES_HELP } from './variables.js';

const BAD_USAGE = 2;

interface ProgramOptions {
  /** This process's, by default. */
  readonly args?: readonly string[];
  /** Takes secrets out of an error's message. */
  readonly redact?: (text: string) => string;
}

/** Runs the command that the arguments name, and sets the exit code. Each of `commands` adds one. */
export async function runProgram(
  description: string,
  commands: ((program: Command) => void)[],
  { args = process.argv.slice(2), redact = String }: ProgramOptions = {},
): Promise<void> {
  let variables: string[] = [];
  const program = new Command(PACKAGE)
    .description(description)
    .version(VERSION)
    .showHelpAfterError('(--help lists the options)')
    .configureOutput({ outputError: (text, write) => write(redact(text)) })
    .addHelpText('afterAll', VARIABLES_HELP)
    .hook('preAction', (_, command) => void (variables = applyVariables(command, process.env)))
    .exitOverride();

  // A reader that has gone is no reason to stop a node, or to print a stack.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', noop);

  for (const add of commands) add(program);

  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : BAD_USAGE;
    else if (error instanceof SepalError) {
      console.error(`error: ${printable(redact(error.message))}`);
      // The message names a flag, which the user may not know to have been set.
      if (error.code === 'INVALID_ARGUMENT' && variables.length > 0)
        console.error(`(flags came from ${variables.join(', ')})`);
      process.exitCode = error.code === 'INVALID_ARGUMENT' ? BAD_USAGE : 1;
    } else throw error;
  }
}
