import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { Contacts } from '#lib/petals/discovery/contacts.js';
import { Records } from '#lib/petals/discovery/store.js';
import { readModels, readServers, writeEntries } from '#lib/petals/discovery/servers.js';
import { pack } from '#lib/swarm/wire/msgpack.js';
import { encodeServerRecord, MODELS_KEY } from '#lib/petals/wire/records.js';
import { range } from '../swarm/support.js';

const entry = (subkey, expiresAt, value = pack(0)) => ({ subkey, value, expiresAt });

describe("a node's DHT records", () => {
  it('are replaced only by later ones, and expire', () => {
    const records = new Records();
    const outcomes = [20, 20, 15, 30, 10, 9999].map((expiresAt) => records.put(1n, entry('a', expiresAt), 10));
    assert.deepEqual(outcomes, [true, false, false, true, false, false]);
    records.put(1n, entry('b', 40), 10);
    assert.deepEqual(records.get(1n, 30), [entry('b', 40)]);
    records.expire(40);
    assert.equal(records.bytes, 0);
  });

  it('are a plain value or a dictionary, whichever lasts longer', () => {
    const records = new Records();
    for (const each of [entry('a', 20), entry(null, 30), entry('b', 40)]) {
      records.put(1n, each, 10);
      assert.deepEqual(records.get(1n, 25), each.expiresAt > 25 ? [each] : []);
    }
  });

  it('are bounded for an entry, for a key and in all, and hold only msgpack', () => {
    const records = new Records();
    const large = pack(new Uint8Array(16_000));
    assert.equal(records.put(1n, entry('a', 20, pack(new Uint8Array(17_000))), 10), false);
    assert.equal(records.put(1n, entry('a', 20, Uint8Array.of(0x91)), 10), false);
    for (let i = 0; i < 20; i++) records.put(1n, entry(`${i}`, 20, large), 10);
    assert.equal(records.get(1n, 10).length, 15);
    for (let key = 2n; key < 3000n; key++) records.put(key, entry('a', 20, large), 10);
    assert.ok(records.bytes <= 2 ** 25 && records.bytes > 2 ** 25 - 17_000);
  });
});

describe("the DHT's routing table", () => {
  const contact = (nodeId) => ({ nodeId, peer: `peer ${nodeId}` });

  it('keeps 20 nodes at each distance, and makes room only once one has long been silent', () => {
    const contacts = new Contacts(0n);
    for (let nodeId = 128n; nodeId < 256n; nodeId++) contacts.hear(contact(nodeId), 0);
    contacts.hear(contact(5n), 0);
    assert.equal(contacts.size, 21);
    contacts.hear(contact(200n), 600_000);
    assert.deepEqual([contacts.size, contacts.has('peer 128')], [21, false]);
    assert.deepEqual(
      contacts
        .nearest(201n)
        .slice(0, 3)
        .map(({ nodeId }) => nodeId),
      [200n, 137n, 136n],
    );
  });

  it('shuns a node that failed, for a while or until it calls, and only so many', () => {
    const contacts = new Contacts(0n);
    for (let i = 0; i < 2000; i++) contacts.fail(`peer ${i}`, 0);
    contacts.hear(contact(1999n), 0);
    assert.equal(contacts.shunned, 1023);
    const shunned = [
      ['peer 1999', 1],
      ['peer 1998', 1],
      ['peer 1998', 30_000],
    ].map((at) => contacts.isShunned(...at));
    assert.deepEqual(shunned, [false, true, false]);
  });
});

describe('the servers in the DHT', () => {
  const node = { peerId: 'me', model: 'o/m', prefix: 'm', modelBlocks: 6, throughput: 9, freeKvBytes: 64, kvBytes: 8 };
  const read = (entries) => readServers([0, 1, 2, 3, 4, 5].map((block) => [entries.get(`m.${block}`) ?? []].flat()));

  it('include a node where it is now, and not while it drains', () => {
    const moved = writeEntries({ ...node, state: 'online', blocks: range('2:5') }, range('0:3'), 9);
    const { blocks, stepsPerSecond, cacheTokensLeft } = read(moved).get('me');
    assert.deepEqual([blocks, stepsPerSecond, cacheTokensLeft, moved.size], [range('2:5'), 9, 16, 6]);
    assert.deepEqual(readModels([moved.get(MODELS_KEY)]), [{ model: 'o/m', prefix: 'm', modelBlocks: 6 }]);
    const draining = writeEntries({ ...node, state: 'draining', blocks: range('2:5') }, range('2:5'), 9);
    assert.deepEqual([draining.size, read(draining).size], [3, 0]);
  });

  it('include one that names no range, and none with a bad record', () => {
    const said = (subkey, blocks) => entry(subkey, 9, encodeServerRecord({ state: 'online', throughput: 1, blocks }));
    const bad = [entry('noise', 9), said('elsewhere', range('3:4')), said('too far', range('0:7')), said(null)];
    const servers = read(
      new Map([
        ['m.1', [...bad, said('old')]],
        ['m.2', said('old')],
      ]),
    );
    assert.deepEqual(
      [...servers].map(([peerId, { blocks }]) => [peerId, blocks]),
      [['old', range('1:3')]],
    );
  });
});

describe('a swarm without --petals', () => {
  it('imports none of that code', () => {
    const hook = `export const resolve = async (...args) => {
      const { url, ...rest } = await args[2](args[0], args[1]);
      if (/dist.lib.petals/.test(url)) throw new Error(url);
      return { url, ...rest };
    }`;
    const script = `(await import('node:module')).register(${JSON.stringify(`data:text/javascript,${hook}`)});
      await Promise.all(['sepal/swarm', '#lib/swarm/node/handler/entry.js'].map((name) => import(name)));
      await import('#lib/petals/discovery/store.js').catch(() => console.log('it would have noticed'));`;
    const output = execFileSync(process.execPath, ['--input-type=module', '-e', script], { cwd: import.meta.dirname });
    assert.equal(String(output).trim(), 'it would have noticed');
  });
});
