// A file that is never closed. One session in 250 opens it, so 100,000 stay well under a limit of 1,024 descriptors.
import { openSync } from 'node:fs';

let sessions = 0;

export default async function* (session) {
  if (sessions++ % 250 === 0) openSync(new URL(import.meta.url));
  for await (const step of session) yield step.payload;
}
