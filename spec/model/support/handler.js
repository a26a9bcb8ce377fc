// Each step is one call of the session, named by the spec: { reserve } or { input, cost }.
import { deserialize, serialize } from 'node:v8';

export default async function* (session) {
  for await (const step of session) {
    const { reserve, input, cost } = deserialize(step.payload);
    let slices;
    try {
      if (reserve) await session.reserve(reserve, { timeoutMs: 0 });
      const onProfile = (profile) => (slices = profile.slices);
      const output = input && (await session.run(input, { cost, signal: step.signal, onProfile }));
      yield serialize({ output, slices });
    } catch ({ code, status, message }) {
      yield serialize({ error: { code, status, message, slices } });
    }
  }
}
