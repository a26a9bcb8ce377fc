// A cache with no bound, keyed by what callers send.
const answers = Object.create(null);

export default async function* (session) {
  for await (const step of session) yield (answers[Buffer.from(step.payload).toString('latin1', 0, 40)] ??= 'answer');
}
