import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { blocksOf, fileNameOf, textsIn } from '../examples/support.js';
import { freePort } from '../soak/corpus/trial.js';
import { assertWatches, poolTarball, project, repository, STRICT, TSC } from './support.js';

const COMMAND = 'npx --no -- sepal-pool';

describe('sepal-pool', () => {
  let folder;
  // The level is given because `npm run --silent` would pass its own on.
  before(async () => (folder = await project('pool', `--loglevel=warn ${await poolTarball()}`)));

  it('is packed without a change to the checkout', async () => {
    assert.equal((await (await repository()).run('git status --porcelain')).stdout, '');
  });

  it('installs with no warning', () => {
    assert.equal(folder.installed.stderr, '');
  });

  it('takes under 10 MB', async () => {
    const kilobytes = parseInt((await folder.run('du -sk node_modules')).stdout);
    const packages = (await folder.run('npm ls --all --parseable')).stdout.trim().split('\n').length - 1;
    console.log(`    ${kilobytes} KB in ${packages} packages, on Node ${process.versions.node}`);
    assert.ok(1024 * kilobytes < 10e6);
  });

  it('holds the licence, its README and compiled JavaScript', async () => {
    const { stdout } = await folder.run(`tar -tzf ${await poolTarball()}`);
    const others = stdout.split('\n').filter((file) => !/^$|^package\/dist\/lib\/.*\.(c?js|d\.c?ts)$/.test(file));
    assert.deepEqual(others.sort(), ['package/LICENSE', 'package/README.md', 'package/package.json']);
  });

  for (const [name, page] of Object.entries({ "Sepal's": '../repository', 'its own': 'node_modules/sepal-pool' })) {
    it(`runs the first example of ${name} README`, async () => {
      const texts = textsIn(blocksOf(join(folder.path, page, 'README.md')), 'js');
      const files = texts.slice(0, texts.findIndex((text) => fileNameOf(text) === 'main.mjs') + 1);
      for (const text of files) {
        writeFileSync(join(folder.path, fileNameOf(text)), text.replace("from 'sepal'", "from 'sepal-pool'"));
      }
      const stdout = `${files
        .at(-1)
        .match(/(?<=^\/\/ > ).*/gm)
        .join('\n')}\n`;
      assert.deepEqual(await folder.run('node main.mjs'), { code: 0, stdout, stderr: '' });
    });
  }

  it('runs a processor in a process of its own', async () => {
    assert.match((await folder.run('node pool/isolated.js')).stdout, /^hello from \d+\n$/);
  });

  it('can be required', async () => {
    assert.equal((await folder.run(`node -e "require('sepal-pool'); require('sepal-pool/soak')"`)).stderr, '');
  });

  it("has types that compile in a strict project, with Node's and no others", async () => {
    const types = `--typeRoots '${join(process.cwd(), 'node_modules/@types')}' --lib es2023,esnext.disposable`;
    await folder.run(`${TSC} ${STRICT} ${types} --module nodenext --noEmit pool/types.ts`);
  });

  describe('soaks', () => {
    /** handler.cjs keeps the id of every session. */
    async function assertBlames(flags) {
      const { code, stdout, stderr } = await folder.attempt(`${COMMAND} soak ${flags}`);
      assert.match(stdout, /^LEAK.*\n.* held by seen in \S*handler\.cjs:1\b/, stdout + stderr);
      assert.equal(code, 1);
    }

    it('a handler, and judges the samples again', async () => {
      await assertBlames('--handler handler.cjs --sessions 5000 --report report');
      await assertBlames('--from report');
    });

    it('a server that has a pool', async () => {
      const port = await freePort();
      await assertBlames(`--url 'http://127.0.0.1:${port}/{id}' --requests 5000 -- node pool/server.js ${port}`);
    });

    it('with a handler and a workload that import the package', async () => {
      const { stdout } = await folder.attempt(`${COMMAND} soak --workload pool/workload.js --sessions 10000 --json`);
      const { verdict, totals } = JSON.parse(stdout);
      assert.deepEqual([verdict, totals.failedSessions], ['clean', 0], stdout);
    });

    it('under real traffic, with --import', () => assertWatches(folder, 'sepal-pool'));
  });

  it('names itself in its help, and offers nothing that it lacks', async () => {
    const { stdout } = await folder.run(`${COMMAND} --help && ${COMMAND} soak --help`);
    assert.match(stdout, /^Usage: sepal-pool [^]*^Example: sepal-pool soak /m);
    assert.doesNotMatch(stdout, /sepal(?!-pool)|swarm|model|weights|gateway/);
  });

  it('names no other command or package in its messages', async () => {
    const { stdout } = await folder.attempt(
      String.raw`grep -rnE "sepal (soak|serve)|sepal/|external:sepal" node_modules/sepal-pool/dist --include='*js'`,
    );
    assert.deepEqual(
      stdout.split('\n').filter((line) => !/^$|^\S+:\d+:\s*(\/\/|\/?\*)/.test(line)),
      [],
    );
  });

  it('says which package has the swarm scenario', async () => {
    const { code, stderr } = await folder.attempt(`${COMMAND} soak --scenario swarm --model tiny`);
    assert.match(stderr, /^error: The swarm scenario .* need the whole package, sepal\n$/);
    assert.equal(code, 2);
  });
});
