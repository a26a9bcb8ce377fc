import assert from 'node:assert/strict';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { useScratch } from '../../model/checkpoint/support.js';
import { NAME, useHub } from '../../model/hub/support.js';
import { PROMPT, Swarm } from '../support.js';

describe('a client with an empty model cache', () => {
  const scratch = useScratch();
  const current = useHub();
  const swarm = new Swarm(NAME);
  afterEach(() => swarm.close());

  it('answers without downloading a weight', async () => {
    const { hub } = current;
    await writeSeededCheckpoint(scratch.path('model'));
    hub.publish(scratch.path('model'));
    await swarm.node(undefined, { handlers: 1 });
    hub.requests.length = 0;
    process.env.XDG_CACHE_HOME = scratch.path('client');
    const client = await swarm.client();
    const { tokenIds } = await client.generate(PROMPT, { raw: true, maxTokens: 4 }).complete();
    assert.equal(tokenIds.length, 4);
    assert.deepEqual(hub.downloads().sort(), ['config.json', 'tokenizer.json', 'tokenizer_config.json']);
  });
});
