import { toSepalError } from '../../../errors.js';
import type { Answer } from '../blame.js';
import { Scripts } from './scripts.js';
import { Snapshot } from './snapshot.js';
import { findSuspects } from './suspects.js';

// The process that `blame` starts. It prints one answer.

const [before, after, workBetween] = process.argv.slice(2) as [string, string, string];
let answer: Answer;
try {
  answer = findSuspects(Snapshot.read(before), Snapshot.read(after), new Scripts(after), Number(workBetween));
} catch (thrown) {
  const { code, message } = toSepalError(thrown, 'BLAME_FAILED');
  answer = { code, message };
}
process.stdout.write(JSON.stringify(answer));
