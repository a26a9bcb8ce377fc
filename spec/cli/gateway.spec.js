import assert from 'node:assert/strict';
import { serverOptions } from '#lib/cli/gateway.js';
import { sepal } from './support.js';

// spec/slow/gateway-commands.slow.js runs the commands in full.
describe("the gateway's flags", () => {
  it('are refused before anything is loaded', async () => {
    for (const [flags, message] of [
      [['--host', '127.0.0.1'], /needs --port/],
      [['--port', '0', '--api-key', ''], /not empty/],
    ]) {
      const { code, stderr } = await sepal('serve', '/no/such/model', ...flags);
      assert.equal(code, 2);
      assert.match(stderr, message);
    }
  });

  it('need a certificate and its key together, in PEM', async () => {
    const file = import.meta.filename;
    for (const [flags, message] of [
      [{ tlsCert: file }, /both --tls-cert and --tls-key/],
      [{ tlsCert: file, tlsKey: file }, /as a certificate and its key in PEM/],
    ]) {
      await assert.rejects(serverOptions(flags), { code: 'INVALID_ARGUMENT', message });
    }
  });
});
