// leaky.ts, with its cleanup where every kind of end reaches it.
import type { HandlerSession } from 'sepal';

const transcripts = new Map<string, string[]>();

export default async function* (session: HandlerSession): AsyncIterable<string> {
  const lines: string[] = [];
  transcripts.set(session.id, lines);
  try {
    for await (const step of session) {
      if (lines.push(Buffer.from(step.payload).toString()) > 10) lines.shift();
      yield `I remember ${lines.length} lines`;
    }
  } finally {
    transcripts.delete(session.id);
  }
}
