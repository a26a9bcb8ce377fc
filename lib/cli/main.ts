#!/usr/bin/env node
// Each command imports what it runs only when it runs, so that soaking a pool loads neither libp2p nor ggml.
import { Command, CommanderError } from 'commander';
import { noop } from '../async.js';
import { SepalError } from '../errors.js';
import { VERSION } from '../version.js';
import { addCache } from './cache.js';
import { addDemo } from './demo.js';
import { addGateway } from './gateway.js';
import { addGenerate } from './generate.js';
import { addKeygen } from './keygen.js';
import { addServe } from './serve.js';
import { addStatus } from './status.js';
import { printable } from './terminal.js';
import { addSoak } from './soak.js';

const BAD_USAGE = 2;

const program = new Command('sepal')
  .description('Serve a language model across machines, or soak a Node server for leaks.')
  .version(VERSION)
  .showHelpAfterError('(--help lists the options)')
  .exitOverride();

// A reader that has gone is no reason to stop a node, or to print a stack.
for (const stream of [process.stdout, process.stderr]) stream.on('error', noop);

for (const add of [addDemo, addServe, addGenerate, addGateway, addStatus, addCache, addKeygen, addSoak]) add(program);

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : BAD_USAGE;
  else if (error instanceof SepalError) {
    console.error(`error: ${printable(error.message)}`);
    process.exitCode = error.code === 'INVALID_ARGUMENT' ? BAD_USAGE : 1;
  } else throw error;
}
