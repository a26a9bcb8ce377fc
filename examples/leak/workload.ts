// sepal soak --workload dist/examples/leak/workload.js
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import type { PoolOptions } from 'sepal';
import type { WorkloadContext } from 'sepal/soak';

const backend = createServer((request, response) => {
  text(request).then(
    (body) => setTimeout(() => response.end(body.toUpperCase()), 200),
    () => response.destroy(),
  );
});

export async function setup(): Promise<PoolOptions> {
  await once(backend.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(backend.address() as AddressInfo).port}/`;
  return { handler: new URL('./proxy.js', import.meta.url), data: { url } };
}

export default async function ({ pool, random, signal }: WorkloadContext): Promise<void> {
  await using session = await pool.open({ signal });
  const question = `question ${random()}`;
  await session.send(question);
  // One caller in five leaves after its answer, without closing.
  const leaves = random() < 0.2;
  if (!leaves) void session.close();
  for await (const reply of session) {
    assert.equal(Buffer.from(reply).toString(), question.toUpperCase());
    if (leaves) break;
  }
}

export function teardown(): void {
  backend.close();
  backend.closeAllConnections();
}
