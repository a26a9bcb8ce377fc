// A FileHandle that is never closed. The collections that sampling forces close it, so no count grows.
import { open } from 'node:fs/promises';

let sessions = 0;

export default async function* (session) {
  if (sessions++ % 250 === 0) await open(new URL(import.meta.url));
  for await (const step of session) yield step.payload;
}
