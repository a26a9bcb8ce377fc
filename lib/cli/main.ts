#!/usr/bin/env node
// Each command imports what it runs only when it runs, so that soaking a pool loads neither libp2p nor ggml.
import { hideTokens } from '../swarm/invitation/spelling.js';
import { addCache } from './cache.js';
import { addDemo } from './demo.js';
import { addGateway } from './gateway.js';
import { addGenerate } from './generate.js';
import { addInvite, addLeave } from './invite.js';
import { addJoin } from './join.js';
import { addKeygen } from './keygen.js';
import { runProgram } from './program.js';
import { addRelay } from './relay.js';
import { addServe } from './serve.js';
import { addSoak } from './soak.js';
import { addStatus } from './status.js';
import { gatherToken, hideFromProcessList } from './token-arguments.js';

const COMMANDS = [
  addDemo,
  addServe,
  addJoin,
  addRelay,
  addInvite,
  addLeave,
  addGenerate,
  addGateway,
  addStatus,
  addCache,
  addKeygen,
  addSoak,
];

const args = gatherToken(process.argv.slice(2));
hideFromProcessList(args);

await runProgram('Serve a language model across machines, or soak a Node server for leaks.', COMMANDS, {
  args,
  redact: hideTokens,
});
