import type { HandlerSession } from 'sepal';
import { drive, type Load, PAYLOAD } from './load.js';

export default async function* (session: HandlerSession<{ target?: string }>): AsyncIterable<string> {
  const { target } = session.metadata;
  for await (const { payload } of session) {
    if (!target) continue;
    const load = JSON.parse(new TextDecoder().decode(payload)) as Load;
    yield String(await drive(load, () => session.push(target, PAYLOAD)));
  }
}
