// Each step is an order to run tasks. This file imports only types from Sepal, so every build can load it.
import type { HandlerSession } from 'sepal';
import { medianMicros } from '../../statistics.js';

const TEXT = 'a small task';
const INPUTS = { string: TEXT, object: { text: TEXT, position: 17, options: { last: false } } };

export interface Order {
  readonly input: keyof typeof INPUTS;
  readonly tasks: number;
  /** How many to start together and await with `Promise.all`. By default, one at a time. */
  readonly together?: number;
  /** Asks for the median round trip, in microseconds, as the reply. */
  readonly timed?: boolean;
}

type Output = (typeof INPUTS)[Order['input']];

function check(output: Output): void {
  if ((typeof output === 'string' ? output : output.text) !== TEXT) throw new Error('A task gave a wrong output');
}

async function carryOut(session: HandlerSession, { input, tasks, together, timed }: Order): Promise<number> {
  const run = (): Promise<Output> => session.run<Output>(INPUTS[input]);
  if (timed) return medianMicros(tasks, async () => check(await run()));
  for (let done = 0; done < tasks; done += together ?? 1) {
    if (together) (await Promise.all(Array.from({ length: together }, run))).forEach(check);
    else check(await run());
  }
  return 0;
}

export default async function* (session: HandlerSession): AsyncIterable<string> {
  for await (const { payload } of session) {
    yield String(await carryOut(session, JSON.parse(new TextDecoder().decode(payload)) as Order));
  }
}
