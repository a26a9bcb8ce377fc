import assert from 'node:assert/strict';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { readJoin } from '#lib/cli/join-values.js';
import { chooseModel } from '#lib/cli/swarm-model.js';
import { gatherToken } from '#lib/cli/token-arguments.js';
import { encodeToken } from '#lib/swarm/invitation/index.js';
import { INVITATION, linesOf, plain, showsToken, TOKEN } from '../swarm/invitation/support.js';
import { sepal } from './support.js';

describe('a token on the command line', () => {
  let folder;
  before(async () => void (folder = await mkdtemp(join(tmpdir(), 'sepal-token-'))));
  after(() => rm(folder, { recursive: true }));

  it('becomes one argument, and takes none of those round it', () => {
    const lines = linesOf(TOKEN, 50);
    for (const pasted of [
      lines,
      [TOKEN.slice(0, 3), TOKEN.slice(3)],
      ['sepal', 'join', TOKEN],
      ['$', 'npx', 'sepal', 'join', ...lines],
      ['`sepal', 'join', `${TOKEN}\``],
      [`sepal join ${lines.join('\n')}`],
    ]) {
      assert.deepEqual(gatherToken(['join', ...pasted, '--port', '80']), ['join', TOKEN, '--port', '80']);
      const asked = ['generate', 'tiny', '--join'];
      assert.deepEqual(gatherToken([...asked, ...pasted, 'hello']), [...asked, TOKEN, 'hello']);
    }
    assert.deepEqual(gatherToken(['status', `--join=${lines[0]}`, ...lines.slice(1)]), ['status', `--join=${TOKEN}`]);
    assert.deepEqual(gatherToken(['join', '--threads', '2', ...lines]), ['join', '--threads', '2', TOKEN]);
    const soak = ['soak', '--load', `sepal generate hello --join ${TOKEN}`];
    assert.deepEqual(gatherToken(soak), soak);
  });

  it('can be in a file, however that was saved', async () => {
    const text = `sepal join ${linesOf(TOKEN, 72).join('\r\n')}\r\n`;
    const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
    for (const bytes of [text, `\ufeff${text}`, utf16, Buffer.from(utf16).swap16()]) {
      await writeFile(join(folder, 'token'), bytes);
      const { invitation, join: addresses } = await readJoin([join(folder, 'token'), 'sepal1-box:7']);
      assert.deepEqual([plain(invitation), addresses], [INVITATION, ['sepal1-box:7']]);
    }
  });

  it('is told from what is none, with the cause', async () => {
    await writeFile(join(folder, 'key'), `/key/swarm/psk/1.0.0/\n/base16/\n${'ab'.repeat(32)}\n`);
    await writeFile(join(folder, 'large'), Buffer.alloc(100_000));
    for (const [values, message] of [
      [[join(folder, 'key')], /holds a swarm key, which goes after --swarm-key$/],
      [[join(folder, 'large')], /more than 65536 bytes/],
      [[join(folder, 'absent')], /Cannot read a token from .*ENOENT/],
      [['laptop'], /no token and no file, and an address is HOST:PORT/],
      [[TOKEN.slice(30)], /not a whole token/],
      [[TOKEN, encodeToken({ ...INVITATION, key: new Uint8Array(32) })], /different swarms/],
    ]) {
      await assert.rejects(readJoin(values), { code: 'INVALID_ARGUMENT', message });
    }
  });

  it('is not repeated by any refusal', async function () {
    this.timeout(120_000);
    for (const [args, message] of [
      [['gateway', TOKEN, '--join', '127.0.0.1:1'], /give a token as `sepal join TOKEN`, or after --join/],
      [['status', '--swarm-key', TOKEN], /or after --join/],
      [['gateway', '--port', ...linesOf(TOKEN, 20)], /argument '\[token\]' is invalid/],
      [['status', `--token=${TOKEN}`], /unknown option/],
      [[TOKEN], /unknown command/],
      [['generate', '--join', TOKEN.slice(0, 100), 'hello'], /is cut/],
    ]) {
      const { code, stdout, stderr } = await sepal(...args);
      assert.deepEqual([code, stdout], [2, '']);
      assert.match(stderr, message);
      assert.ok(!showsToken(stderr), stderr);
    }
  });

  it("gives the model and its commit, unless flags or this machine's copy take their place", async () => {
    const { key, model } = INVITATION;
    const choose = async (given, flags, swarm) => {
      const { name, revision } = await chooseModel(given, flags, { key, model, kept: [], ...swarm }, 'name it');
      return [name, revision];
    };
    assert.deepEqual(await choose(undefined, {}), [model.name, model.commit]);
    assert.deepEqual(await choose(model.name, {}), [model.name, model.commit]);
    assert.deepEqual(await choose(model.name, {}, { model: undefined, kept: [{ model }] }), [model.name, model.commit]);
    assert.deepEqual(await choose(undefined, { revision: 'v2' }), [model.name, 'v2']);
    assert.deepEqual(await choose(folder, {}), [folder, undefined]);
    assert.deepEqual(await choose(undefined, {}, { kept: [{ model, copy: folder }] }), [folder, undefined]);
    // Not even a path that exists here is opened on a token's word.
    await assert.rejects(choose(undefined, {}, { model: { name: folder } }), /cannot be downloaded.*and name it$/);
  });
});
