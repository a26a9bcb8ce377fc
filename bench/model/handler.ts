import { deserialize, serialize } from 'node:v8';
import type { HandlerSession } from 'sepal';
import type { BlocksInput } from 'sepal/model';

export interface Order {
  readonly reserveBytes: number;
  readonly input: BlocksInput;
  readonly tokens: number;
}

export default async function* (session: HandlerSession): AsyncIterable<Uint8Array> {
  for await (const step of session) {
    const { reserveBytes, input, tokens } = deserialize(step.payload) as Order;
    if (reserveBytes > 0) await session.reserve(reserveBytes);
    yield serialize(await session.run(input, { cost: tokens }));
  }
}
