import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import {
  chooseSwarm,
  invitationOf,
  keptMembers,
  Membership,
  sharedBefore,
  withPort,
} from '#lib/swarm/invitation/index.js';
import { isLocked, lock } from '#lib/swarm/invitation/lock.js';
import { SILENT } from '#lib/swarm/log.js';
import { INVITATION } from './support.js';

const { key, model, addresses } = INVITATION;

describe('what a machine keeps of a swarm', () => {
  let state;
  const open = (options) =>
    Membership.open({
      state,
      key,
      role: 'node',
      share: true,
      model,
      addresses,
      listen: ['127.0.0.1:7'],
      logger: SILENT,
      ...options,
    });
  const folderOf = (membership) => dirname(membership.network.identity);
  async function keep(options) {
    const membership = await open(options);
    await membership.close();
    return folderOf(membership);
  }

  beforeEach(async () => void (state = await mkdtemp(join(tmpdir(), 'sepal-'))));
  afterEach(() => rm(state, { recursive: true }));

  it('is one private file, which a restart takes up again', async () => {
    const folder = await keep();
    assert.deepEqual(await readdir(folder), ['member.json']);
    if (process.platform !== 'win32') {
      assert.equal((await stat(folder)).mode & 0o777, 0o700);
      assert.equal((await stat(join(folder, 'member.json'))).mode & 0o777, 0o600);
    }
    const again = await open({ addresses: [], model: undefined, share: false });
    await again.close();
    assert.deepEqual([folderOf(again), again.network.remembered], [folder, addresses]);
    const [kept] = await keptMembers(state);
    assert.deepEqual([kept.model, kept.shared, kept.isRunning], [model, true, false]);
  });

  it('gives no invitation before its member has listened', async () => {
    await keep();
    const kept = await keptMembers(state);
    assert.throws(() => invitationOf(kept), /has not started yet/);
  });

  it('gives members that run at once a folder each, and a relay its own', async () => {
    const members = await Promise.all([open(), open(), open()]);
    assert.deepEqual(
      (await keptMembers(state)).map(({ isRunning }) => isRunning),
      [true, true, true],
    );
    await Promise.all(members.map((member) => member.close()));
    assert.equal(new Set([...members.map(folderOf), await keep({ role: 'relay' })]).size, 4);
  });

  it('is free again after its process was killed, and then goes to one of those that want it', async () => {
    const script = `import('${import.meta.resolve('#lib/swarm/invitation/lock.js')}').then(({ lock }) => lock(process.argv[1])).then(() => console.log())`;
    const child = spawn(process.execPath, ['-e', script, state]);
    await once(child.stdout, 'data');
    assert.equal(await lock(state), undefined);
    child.kill('SIGKILL');
    await once(child, 'close');
    assert.equal(await isLocked(state), false);
    const unlocks = (await Promise.all([lock(state), lock(state), lock(state)])).filter(Boolean);
    await Promise.all(unlocks.map((unlock) => unlock()));
    assert.equal(unlocks.length, 1);
    assert.deepEqual(await readdir(state), []);
  });

  it('holds the 32 newest peers, and never has a member dial itself', async () => {
    const at = (from) => Array.from({ length: 20 }, (_, index) => `/ip4/10.0.0.${from + index}/tcp/7`);
    await keep({ addresses: at(0) });
    const member = await open({ addresses: ['/ip4/127.0.0.1/tcp/7', ...at(20)] });
    await member.close();
    assert.deepEqual(member.network.remembered, [...at(20), ...at(0).slice(0, 11)]);
  });

  it('is left as it is when it is damaged or from a newer release, and is not quoted', async () => {
    const path = join(await keep(), 'member.json');
    const text = await readFile(path, 'utf8');
    for (const [changed, why] of [
      [text.replace('"version": 1', '"version": 2'), 'a newer release of Sepal wrote it'],
      ...[text.replace('"key": "', '"key": '), 'null', '', text + ' '.repeat(70_000)].map((each) => [
        each,
        'it is damaged. Delete its folder, and join again with a token from another member',
      ]),
    ]) {
      await writeFile(path, changed);
      await assert.rejects(open(), { code: 'INVALID_ARGUMENT', message: `Cannot read ${path}: ${why}` });
      assert.equal(await readFile(path, 'utf8'), changed);
    }
    await writeFile(path, `\ufeff${text.replaceAll('\n', '\r\n')}`);
    assert.equal((await keptMembers(state)).length, 1);
  });

  it('names the flag for another folder when it cannot use this one', async () => {
    await writeFile(join(state, 'file'), '');
    await assert.rejects(open({ state: join(state, 'file') }), /Cannot keep a swarm in .*--state-dir$/);
  });

  it('leads --share back only to a swarm that it shared, with that model', async () => {
    const other = (byte) => new Uint8Array(32).fill(byte);
    await keep({ key: other(1), share: false });
    const onHub = await keep();
    const onDisk = await keep({ key: other(2), model: { name: './m.gguf' }, copy: '/a/m.gguf' });
    const relay = await keep({ key: other(3), role: 'relay' });
    const kept = await keptMembers(state);
    const found = (role, name, path) => sharedBefore(kept, role, name && { name, path })?.folder;
    assert.deepEqual(
      [
        found('node', model.name),
        found('node', 'm.gguf', '/a/m.gguf'),
        found('node', './m.gguf', '/b/m.gguf'),
        found('relay'),
      ],
      [onHub, onDisk, undefined, relay],
    );
    assert.throws(() => chooseSwarm(kept, undefined), /several swarms\. Name one:(\n {2}--swarm [\da-f]{8} .+){4}$/);
    assert.equal(chooseSwarm(kept, './m.gguf')[0].folder, onDisk);
    assert.equal(chooseSwarm(kept, kept[0].swarm)[0], kept[0]);
  });

  it('has --share ask which swarm, if it has shared several with that model', async () => {
    for (const byte of [1, 2]) await keep({ key: new Uint8Array(32).fill(byte) });
    const kept = await keptMembers(state);
    assert.throws(() => sharedBefore(kept, 'node', model), /several swarms\. Name one/);
    assert.equal(sharedBefore(kept, 'node', model, kept[1].swarm), kept[1]);
    assert.throws(() => sharedBefore(kept, 'relay', undefined, kept[1].swarm), /has not shared/);
  });

  it('gives an announced host the port that it listens on', () => {
    const given = ['203.0.113.9', 'relay.example', '2001:db8::1', '[2001:db8::1]', 'relay.example:9', '[::1]:9'];
    assert.deepEqual(
      given.map((text) => withPort(text, 7)),
      ['203.0.113.9:7', 'relay.example:7', '[2001:db8::1]:7', '[2001:db8::1]:7', 'relay.example:9', '[::1]:9'],
    );
  });
});
