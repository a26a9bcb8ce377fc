import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import {
  assertDemo,
  assertWatches,
  Folder,
  installed,
  poolTarball,
  project,
  repository,
  SEPAL,
  STRICT,
  tarball,
  tools,
  TSC,
} from './support.js';

describe('the package', () => {
  it('holds the licence, the README and the built library, and nothing stale', async () => {
    const { stdout } = await new Folder('listing').run(`tar -tzf ${await tarball()}`);
    const files = stdout.trim().replaceAll('package/', '').split('\n');
    assert.deepEqual(files.filter((file) => !file.startsWith('dist/lib/')).sort(), [
      'LICENSE',
      'README.md',
      'lib/gateway/page/static/index.html',
      'lib/gateway/page/static/style.css',
      'package.json',
    ]);
    assert.ok(!files.includes('dist/lib/stale.js'));
  });

  it('has a lock file that names no registry', () => {
    assert.doesNotMatch(readFileSync('package-lock.json', 'utf8'), /"resolved":/);
  });
});

for (const [name, pack] of Object.entries({ sepal: tarball, 'sepal-pool': poolTarball })) {
  describe(`the tarball of ${name}`, () => {
    it('passes publint', async () => {
      await new Folder(`publint-${name}`).run(`${await tools()}/publint --strict ${await pack()}`);
    });

    it('passes attw', async () => {
      // That rule is for Nodes that cannot `require` an ES module. Every supported one can.
      await new Folder(`attw-${name}`).run(
        `${await tools()}/attw --ignore-rules cjs-resolves-to-esm -- ${await pack()}`,
      );
    });
  });
}

const SOURCES = {
  'a tarball': installed,
  'a git URL': async () => project('git', `git+file://${(await repository()).path}`),
};

for (const [source, install] of Object.entries(SOURCES)) {
  describe(`an install from ${source}`, () => {
    let folder;
    before(async () => (folder = await install()));

    it('answers with the real model in `sepal demo`', async () => {
      assert.match(await assertDemo(folder), /\bblue\b/);
    });

    it('is clean in `sepal soak`', async () => {
      assert.match((await folder.run(`${SEPAL} soak`)).stdout, /^CLEAN/);
    });

    it("serves the gateway's page", async () => {
      const { stdout } = await folder.run('node page.js');
      assert.match(stdout, /^(200 .*\n)+$/);
      assert.match(stdout, /page\/style\.css[^]*page\/markdown-it\.js/);
    });

    it('watches a program with --import', () => assertWatches(folder, 'sepal'));

    it('compiles and runs a strict program that imports each entry point', async () => {
      const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
      const program = readFileSync('spec/package/fixtures/entries.ts', 'utf8');
      for (const entry of Object.keys(exports).filter((name) => !name.endsWith('.json'))) {
        assert.ok(program.includes(` 'sepal${entry.slice(1)}';`), entry);
      }
      await folder.run(`${TSC} ${STRICT} --module nodenext --outDir built entries.ts`);
      assert.equal((await folder.run('node built/entries.js')).stdout, 'HELLO\n6 blocks\n');
    });
  });
}

describe('the types', () => {
  for (const [name, flags] of Object.entries({
    "TypeScript 5's resolution for CommonJS": '--module commonjs --esModuleInterop --skipLibCheck',
    'its resolution for bundlers': '--module preserve',
  })) {
    it(`are found by ${name}`, async () => {
      await (await installed()).run(`${await tools()}/tsc ${STRICT} ${flags} --noEmit entries.ts`);
    });
  }
});

describe('an install of both packages that runs no script', () => {
  let folder;
  before(async () => (folder = await project('both', `--ignore-scripts ${await tarball()} ${await poolTarball()}`)));

  it('runs the model, so koffi needs none', () => assertDemo(folder, '--model tiny --max-tokens 20'));

  it('has both commands', async () => {
    assert.match((await folder.run(`${SEPAL} --help`)).stdout, /^Usage: sepal \[/);
    assert.match((await folder.run(`${SEPAL}-pool --help`)).stdout, /^Usage: sepal-pool \[/);
  });
});

describe('an install with --omit=optional --ignore-scripts', () => {
  const GUARD = 'NODE_OPTIONS="--import ./pool-only.js"';
  let folder;
  before(async () => {
    folder = await project('lean', `--omit=optional --ignore-scripts ${await tarball()}`);
    assert.ok(!folder.has('node_modules/koffi'));
  });

  it('runs a pool that loads neither libp2p nor ggml', async () => {
    assert.equal((await folder.run(`${GUARD} node main.js handler.cjs`)).stdout, 'HELLO\n');
  });

  it('soaks one that loads neither', async () => {
    assert.match((await folder.run(`${GUARD} ${SEPAL} soak --sessions 30000`)).stdout, /^CLEAN/);
  });

  it('would notice libp2p being loaded', async () => {
    assert.match((await folder.attempt(`${GUARD} ${SEPAL} demo --model tiny`)).stderr, /A pool must not load .*libp2p/);
  });

  it('says what the model needs', async () => {
    const { code, stderr } = await folder.attempt(`${SEPAL} demo --model tiny`);
    assert.match(stderr, /^error: llama\.cpp cannot be loaded .* the optional packages koffi and/m);
    assert.equal(code, 1);
  });
});
