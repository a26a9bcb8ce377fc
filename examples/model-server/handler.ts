import type { HandlerSession } from 'sepal';

export default async function* (session: HandlerSession): AsyncIterable<Uint8Array> {
  for await (const { payload } of session) {
    const prompt = new TextDecoder().decode(payload);
    yield* session.stream<Uint8Array>(prompt, { cost: prompt.length });
  }
}
