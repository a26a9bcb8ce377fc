// The process of one suite. Its arguments are the suite's chosen names, and it sends each comparison to main.ts.
import { SUITES } from './suites.js';

const chosen = process.argv.slice(2);
const suite = await SUITES.find(({ names }) => names.includes(chosen[0]!))!.load();
for await (const comparison of suite.default(chosen)) process.send!(comparison);
