import assert from 'node:assert/strict';
import { chmod, readFile, stat, writeFile } from 'node:fs/promises';
import { loadIdentity, readSwarmKey, writeSwarmKey } from '#lib/swarm/net/keys.js';
import { SILENT } from '#lib/swarm/log.js';
import { recordingLogger, useFolder } from '../discovery/support.js';

describe('key files', () => {
  const path = useFolder();

  it('are random, private, and never overwritten', async () => {
    await Promise.all([writeSwarmKey(path('a')), writeSwarmKey(path('b')), loadIdentity(path('id'), SILENT)]);
    const text = await readFile(path('a'), 'utf8');
    assert.match(text, /^\/key\/swarm\/psk\/1\.0\.0\/\n\/base16\/\n[\da-f]{64}\n$/);
    assert.notEqual(await readFile(path('b'), 'utf8'), text);
    await assert.rejects(writeSwarmKey(path('a')), { code: 'INVALID_ARGUMENT', message: /never overwritten/ });
    assert.equal(await readFile(path('a'), 'utf8'), text);
    if (process.platform === 'win32') return;
    for (const name of ['a', 'id']) assert.equal((await stat(path(name))).mode & 0o777, 0o600);
    const logger = recordingLogger();
    await readSwarmKey(path('a'), logger);
    await chmod(path('a'), 0o644);
    await readSwarmKey(path('a'), logger);
    assert.equal(logger.lines.warn.length, 1);
    assert.match(logger.lines.warn[0], /chmod 600/);
  });

  it('keep an identity', async () => {
    const first = await loadIdentity(path('a'), SILENT);
    assert.ok(first.equals(await loadIdentity(path('a'), SILENT)));
    assert.ok(!first.equals(await loadIdentity(path('b'), SILENT)));
  });

  it('are read as editors and shells save them', async () => {
    await writeSwarmKey(path('clean'));
    const text = await readFile(path('clean'), 'utf8');
    const key = await readSwarmKey(path('clean'), SILENT);
    const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
    for (const saved of [
      `\ufeff${text.replaceAll('\n', '\r\n')}`,
      `\n ${text.replaceAll('\n', ' \t\u00a0\n')}\n`,
      text.replace(/[\da-f]{64}\n/, (hex) => hex.trim().toUpperCase()),
      utf16,
      Buffer.from(utf16).swap16(),
    ]) {
      await writeFile(path('saved'), saved);
      assert.deepEqual(await readSwarmKey(path('saved'), SILENT), key);
    }
  });

  it('say what is wrong with them, and quote nothing', async () => {
    await writeSwarmKey(path('key'));
    await loadIdentity(path('id'), SILENT);
    const text = await readFile(path('key'), 'utf8');
    for (const [content, why] of [
      ['', /is empty/],
      ['my secret', /does not start with .*sepal keygen/],
      [text.slice(0, -3), /62 digits, not 64/],
      [`${text}secret`, /not a hexadecimal digit/],
      ['secret'.repeat(1_000), /6000 bytes, too many/],
    ]) {
      await writeFile(path('bad'), content);
      await assert.rejects(readSwarmKey(path('bad'), SILENT), ({ code, message }) => {
        assert.equal(code, 'INVALID_ARGUMENT');
        assert.match(message, why);
        assert.doesNotMatch(message, /secret|[\da-f]{32}/);
        return true;
      });
    }
    await assert.rejects(readSwarmKey(path('none'), SILENT), /no such file/);
    await assert.rejects(readSwarmKey(path('.'), SILENT), /not a regular file/);
    await assert.rejects(readSwarmKey(path('id'), SILENT), /holds an identity/);
    await assert.rejects(loadIdentity(path('key'), SILENT), /holds a swarm key/);
    await assert.rejects(loadIdentity(path('none/id'), SILENT), /Cannot write the identity .*no such file or folder/);
  });
});
