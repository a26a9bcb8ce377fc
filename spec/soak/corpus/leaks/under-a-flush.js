// A leak beneath a sawtooth: the batch is flushed, and the audit trail is not.
let batch = [];
const audit = [];

export default async function* (session) {
  if (batch.push(new Array(32).fill(0)) >= 1_000) batch = [];
  audit.push({ id: session.id });
  for await (const step of session) yield step.payload;
}
