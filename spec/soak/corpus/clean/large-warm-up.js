// Builds 32 MB of tables over its first sessions, and nothing after.
const TABLES = 1_000;
const tables = [];

export default async function* (session) {
  if (tables.length < TABLES) tables.push(new Array(4_096).fill(0.5));
  for await (const step of session) yield step.payload;
}
