// SEPAL_PETALS_DIR names the folder for Petals and its copy of the model, in place of `.petals`.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { Comparison } from '../compare.js';

const RUN = fileURLToPath(new URL('../../../spec/petals/run.sh', import.meta.url));
const INSIDE = fileURLToPath(new URL('./inside.js', import.meta.url));

/** Petals dials out unless it has only loopback, so both sides run in a namespace, which reports in lines of JSON. */
export default async function* (): AsyncIterable<Comparison> {
  // The installer prints too, so the report has a descriptor of its own.
  const child = spawn(RUN, ['sh', '-c', '"$@" >&3', 'sh', process.execPath, INSIDE], {
    stdio: ['ignore', 2, 2, 'pipe'],
  });
  const closed = once(child, 'close');
  try {
    for await (const line of createInterface(child.stdio[3] as NodeJS.ReadableStream)) {
      yield JSON.parse(line) as Comparison;
    }
    await closed;
    if (child.exitCode !== 0) throw new Error('The comparison with Petals failed');
  } finally {
    child.kill();
    await closed;
  }
}
