import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { PACKAGES, Project, STORE_TS } from './project.js';
import { useFolder } from './support.js';

const versionOf = (name) => JSON.parse(readFileSync(join(PACKAGES, name, 'package.json'), 'utf8')).version;

describe('blame, through source maps', () => {
  const folder = useFolder();

  for (const [map, module, source, output] of [
    ['--sourceMap', 'commonjs', 'store.cts', 'out/store.cjs'],
    ['--inlineSourceMap', 'nodenext', 'store.mts', 'out/store.mjs'],
  ]) {
    it(`follows tsc's ${map} for ${source}`, async () => {
      const project = new Project(folder(), { [source]: STORE_TS });
      await project.node(join(PACKAGES, 'typescript/bin/tsc'), map, '--module', module, '--outDir', 'out', source);
      assert.equal(project.where(await project.blame(output)), `visits ${source}:6`);
    });
  }

  it('follows tsx in a module', async () => {
    const project = new Project(folder(), { 'store.mts': STORE_TS });
    assert.equal(project.where(await project.blame('store.mts', '--import', 'tsx')), 'visits store.mts:6');
  });

  it('reads TypeScript that Node stripped', async function () {
    if (!process.features.typescript) this.skip();
    const project = new Project(folder(), { 'store.mts': STORE_TS });
    assert.equal(project.where(await project.blame('store.mts')), 'visits store.mts:6');
  });

  async function blameBundle(lines) {
    const project = new Project(folder(), { 'app.ts': lines });
    const flags = ['--bundle', '--minify', '--sourcemap', '--platform=node', '--outfile=out/app.cjs'];
    // tsx brings esbuild.
    execFileSync(join(PACKAGES, '.bin/esbuild'), ['app.ts', ...flags], { cwd: project.folder, stdio: 'pipe' });
    const suspect = await project.blame('out/app.cjs');
    return [project.where(suspect), suspect.package?.name];
  }

  it('gives the name and line from before minifying', async () => {
    assert.deepEqual(await blameBundle(STORE_TS), ['visits app.ts:6', undefined]);
  });

  it('tells a package in a bundle from the code of the user', async () => {
    const lines = [
      "import PQueue from 'p-queue';",
      'const jobs = new PQueue({ autoStart: false });',
      'export const work = (id: string) => void jobs.add(() => id);',
    ];
    assert.deepEqual(await blameBundle(lines), ['jobs app.ts:2', 'p-queue']);
  });
});

describe('blame, beside packages', () => {
  const folder = useFolder();
  const cases = {
    "undici's queue of requests": {
      lines: [
        "const { Client } = require('undici');",
        "const backend = new Client('http://127.0.0.1', { connect() {} });",
        "exports.work = (id) => void backend.request({ path: `/${id}`, method: 'GET' });",
      ],
      where: 'backend app.cjs:2',
      dependency: 'undici',
    },
    "p-queue's listeners on the user's signal": {
      lines: [
        "const PQueue = require('p-queue').default;",
        'const stop = new AbortController();',
        "require('node:events').setMaxListeners(0, stop.signal);",
        'exports.work = () => void new PQueue().add(() => new Promise(() => {}), { signal: stop.signal });',
      ],
      where: 'stop app.cjs:2',
      dependency: 'p-queue',
    },
    "the user's list of a package's objects": {
      lines: [
        "const PQueue = require('p-queue').default;",
        'const queues = [];',
        'exports.work = () => void queues.push(new PQueue());',
      ],
      where: 'queues app.cjs:2',
    },
    "the user's data in Express's locals": {
      lines: [
        "const app = require('express')();",
        'app.locals.cache = {};',
        'exports.work = (id) => void (app.locals.cache[id] = { id });',
      ],
      where: 'cache app.cjs:2',
    },
    "the user's decoration of Fastify": {
      lines: [
        "const app = require('fastify')();",
        "app.decorate('visits', []);",
        'exports.work = (id) => void app.visits.push({ id });',
      ],
      where: 'visits app.cjs:3',
    },
    'an export that another module requires': {
      lines: ["const { sessions } = require('./store.cjs');", 'exports.work = (id) => void sessions.set(id, { id });'],
      where: 'sessions store.cjs:2',
    },
    'a listener in a module whose functions share no variable': {
      lines: ['process.setMaxListeners(0);', 'exports.work = (id) => {', "  process.on('exit', () => id);", '};'],
      where: 'app.cjs:3',
    },
  };
  for (const [name, { lines, where, dependency }] of Object.entries(cases)) {
    it(`finds ${name}`, async () => {
      const project = new Project(folder(), { 'app.cjs': lines, 'store.cjs': ['', 'exports.sessions = new Map();'] });
      const suspect = await project.blame('app.cjs');
      assert.deepEqual(
        [project.where(suspect), suspect.package?.name, suspect.package?.version],
        [where, dependency, dependency && versionOf(dependency)],
      );
    });
  }
});
