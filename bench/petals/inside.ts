// spec/petals/run.sh node dist/bench/petals/inside.js [PART...]
import { openCheckpoint } from 'sepal/model';
import decode from './decode.js';
import idle from './idle.js';
import { MODEL } from './petals.js';
import steps from './steps.js';

const PARTS = { decode, steps, idle };

const model = await openCheckpoint(MODEL);
const asked = process.argv.slice(2);
for (const [name, part] of Object.entries(PARTS)) {
  if (asked.length > 0 && !asked.includes(name)) continue;
  for await (const comparison of part(model)) console.log(JSON.stringify(comparison));
}
