import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { Swarm } from '../../swarm/support.js';
import { Gateways } from '../support.js';

describe("the page's files", () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  let client;
  before(async () => {
    await swarm.node('0:6', { handlers: 1 });
    client = await swarm.client();
  });
  after(() => swarm.close());
  afterEach(() => gateways.close());

  it('all come from the gateway, under a policy that allows nothing else', async () => {
    const { url } = await gateways.start(client);
    const page = await fetch(url);
    assert.match(
      page.headers.get('content-security-policy'),
      /^default-src 'none'; script-src 'self'; style-src 'self';/,
    );
    const paths = new Set(
      Array.from((await page.text()).matchAll(/(?:src|href)="(?!data:)(.*?)"/g), ([, path]) => path),
    );
    for (const path of paths) {
      const response = await fetch(`${url}/${path}`);
      assert.match(response.headers.get('content-type'), /^text\/(css|javascript);/, path);
      for (const [, imported] of (await response.text()).matchAll(/^(?:import|export) .* from '(.*)';$/gm)) {
        assert.match(imported, /^\.\/[\w-]+\.js$/, `a browser cannot load what ${path} imports`);
        paths.add(`page/${imported.slice(2)}`);
      }
    }
    assert.ok(paths.has('page/markdown-it.js') && paths.has('page/style.css'));
  });

  it('are the only ones served', async () => {
    const { url } = await gateways.start(client);
    for (const name of ['main.d.ts', 'none.js', '..%2Ffiles.js', '..%2F..%2Fgateway.js']) {
      const response = await fetch(`${url}/page/${name}`);
      assert.deepEqual([response.status, (await response.json()).error.code], [404, 'not_found'], name);
    }
  });

  it("have types for the browser that agree with TypeScript's", () => {
    const flags = '--ignoreConfig --noEmit --strict --module nodenext --skipLibCheck --rootDir .'.split(' ');
    const args = ['node_modules/typescript/bin/tsc', ...flags, 'spec/gateway/page/dom-types.ts'];
    const { status, stdout } = spawnSync(process.execPath, args, { encoding: 'utf8' });
    assert.equal(status, 0, stdout);
  });
});
