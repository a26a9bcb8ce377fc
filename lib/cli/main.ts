#!/usr/bin/env node
// Each command imports what it runs only when it runs, so that soaking a pool loads neither libp2p nor ggml.
import { Command, CommanderError } from 'commander';
import { SepalError } from '../errors.js';
import { VERSION } from '../version.js';

const BAD_USAGE = 2;

const program = new Command('sepal')
  .description('Serve a language model across machines, or soak a pool of session handlers for leaks.')
  .version(VERSION)
  .showHelpAfterError('(--help lists the options)')
  .exitOverride();

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : BAD_USAGE;
  else if (error instanceof SepalError) {
    console.error(`error: ${error.message}`);
    process.exitCode = error.code === 'INVALID_ARGUMENT' ? BAD_USAGE : 1;
  } else throw error;
}
