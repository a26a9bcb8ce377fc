#!/usr/bin/env node
// Each command imports what it runs only when it runs, so that soaking a pool loads neither libp2p nor ggml.
import { addCache } from './cache.js';
import { addDemo } from './demo.js';
import { addGateway } from './gateway.js';
import { addGenerate } from './generate.js';
import { addKeygen } from './keygen.js';
import { runProgram } from './program.js';
import { addServe } from './serve.js';
import { addSoak } from './soak.js';
import { addStatus } from './status.js';

const COMMANDS = [addDemo, addServe, addGenerate, addGateway, addStatus, addCache, addKeygen, addSoak];

await runProgram('Serve a language model across machines, or soak a Node server for leaks.', COMMANDS);
