#!/usr/bin/env node
// The command of the small package, `sepal-pool`.
import { runProgram } from './program.js';
import { addSoak } from './soak.js';

await runProgram('Soak a Node server, or a handler of a pool, for leaks.', [addSoak]);
