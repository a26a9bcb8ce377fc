// sepal soak --handler dist/examples/leak/leaky.js
import type { HandlerSession } from 'sepal';

const transcripts = new Map<string, string[]>();

export default async function* (session: HandlerSession): AsyncIterable<string> {
  const lines: string[] = [];
  transcripts.set(session.id, lines);
  for await (const step of session) {
    if (lines.push(Buffer.from(step.payload).toString()) > 10) lines.shift();
    yield `I remember ${lines.length} lines`;
  }
  transcripts.delete(session.id); // Never reached when a caller disconnects, because the loop throws.
}
