import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync } from 'node:fs';
import { Project, STORE_TS } from './project.js';
import { useFolder } from './support.js';

describe("blame, in a user's project", function () {
  this.timeout(60_000);
  const folder = useFolder();

  it('gives the TypeScript line of code that tsx compiled in memory', async () => {
    const project = new Project(folder(), { 'store.ts': STORE_TS });
    assert.equal(project.where(await project.blame('store.ts', '--import', 'tsx')), 'visits store.ts:6');
  });

  it("names a variable of a block, as in a cluster worker's branch", async () => {
    const project = new Project(folder(), {
      'app.cjs': [
        "if (require('node:cluster').isPrimary) {",
        '  let served = 0;',
        '  const sizes = [1];',
        '  const seen = [];',
        '  let failed = 0;',
        '  const names = new Map();',
        '  exports.work = (id) => seen.push({ id, served: served++, failed, sizes, names });',
        '}',
      ],
    });
    assert.equal(project.where(await project.blame('app.cjs')), 'seen app.cjs:4');
  });

  it('finds the leak after an inspector has made V8 number every object anew', async () => {
    const project = new Project(folder(), {
      'app.cjs': [
        "const session = new (require('node:inspector').Session)();",
        'exports.work = (id) => {',
        "  if (id === 'after0') session.connect(), session.disconnect();",
        '  setTimeout(function expire() {}, 1e6);',
        '};',
      ],
    });
    const suspect = await project.blame('app.cjs');
    assert.equal(project.where(suspect), 'expire app.cjs:4');
    assert.ok(Math.abs(suspect.count - 500) <= 1, `${suspect.count}`);
  });

  it("names a package under pnpm, its emitter, and the user's call", async () => {
    const store = 'node_modules/.pnpm/@acme+feed@2.1.0/node_modules/@acme/feed';
    const project = new Project(folder(), {
      [`${store}/package.json`]: ['{ "name": "@acme/feed", "version": "2.1.0" }'],
      [`${store}/index.js`]: [
        "const { EventEmitter } = require('node:events');",
        'const changes = new EventEmitter().setMaxListeners(0);',
        "exports.fetch = (id) => { changes.on('change', () => id); };",
      ],
      'app.mjs': ["import feed from '@acme/feed';", '', 'export function work(id) {', '  feed.fetch(id);', '}'],
    });
    mkdirSync(project.path('node_modules/@acme'));
    symlinkSync(project.path(store), project.path('node_modules/@acme/feed'));
    const suspect = await project.blame('app.mjs');
    const file = project.path(`${store}/index.js`);
    assert.deepEqual(suspect.package, { name: '@acme/feed', version: '2.1.0', variable: 'changes', file, line: 2 });
    assert.equal(project.where(suspect), 'app.mjs:4');
  });
});
