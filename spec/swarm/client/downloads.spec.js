import assert from 'node:assert/strict';
import { fixture, useScratch } from '../../model/checkpoint/support.js';
import { NAME, useHub } from '../../model/hub/support.js';
import { PROMPT, Swarm } from '../support.js';

describe('a client with an empty model cache', () => {
  const scratch = useScratch();
  const current = useHub();
  const swarm = new Swarm(NAME);
  afterEach(() => swarm.close());

  it('answers without downloading a weight', async () => {
    const { hub } = current;
    hub.publish(fixture('plain'));
    await swarm.node(undefined, { handlers: 1 });
    const ranges = [];
    hub.intercept = (name, bytes, _, { start, end }) => {
      // The file's header lists the tensors, and their values follow it.
      if (name.endsWith('.safetensors')) ranges.push({ start, end, headerEnd: 8 + bytes.readUInt32LE(0) });
    };
    process.env.XDG_CACHE_HOME = scratch.path('client');
    const client = await swarm.client();
    const { tokenIds } = await client.generate(PROMPT, { raw: true, maxTokens: 4 }).complete();
    console.log(ranges, hub.downloads());
    assert.equal(tokenIds.length, 4);
    assert.deepEqual(
      ranges.filter(({ end, headerEnd }) => end > headerEnd),
      [],
    );
  });
});
