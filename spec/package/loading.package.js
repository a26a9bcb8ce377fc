import assert from 'node:assert/strict';
import { installed, SEPAL, tools } from './support.js';

describe("a user's program", () => {
  let folder, bin;
  before(async () => ([folder, bin] = [await installed(), await tools()]));

  async function assertAnswers(line) {
    assert.deepEqual(await folder.run(line), { code: 0, stdout: 'HELLO\n', stderr: '' });
  }

  /** Every handler keeps the ids of its sessions, so a soak that really ran it names that variable. */
  async function assertSoaks(handler, { command = SEPAL, file = handler } = {}) {
    const { code, stdout, stderr } = await folder.attempt(`${command} soak --handler ${handler} --sessions 5000`);
    assert.match(stdout, new RegExp(`^LEAK.*\n.* held by seen in \\S*${file}:`), stdout + stderr);
    assert.equal(code, 1);
  }

  describe('in TypeScript, under tsx', () => {
    it('runs a handler that needs more than its types stripped', () => assertAnswers(`${bin}/tsx main.js enum.ts`));

    it('runs one as CommonJS', () => assertAnswers(`${bin}/tsx main.js handler.cts`));

    it('soaks it', () => assertSoaks('enum.ts', { command: `${bin}/tsx node_modules/.bin/sepal`, file: 'handler.ts' }));

    describe('that is installed in the project', () => {
      before(() => folder.run(`ln -s ${bin}/../tsx node_modules/tsx`));
      after(() => folder.run('rm node_modules/tsx'));

      it('runs with --import', () => assertAnswers('node --import tsx main.js enum.ts'));

      it('runs with NODE_OPTIONS', () => assertAnswers('NODE_OPTIONS=--import=tsx node main.js enum.ts'));

      it('soaks with no flag', () => assertSoaks('handler.ts'));
    });
  });

  describe('in TypeScript, without tsx', () => {
    if (process.features.typescript) {
      it('runs a handler', () => assertAnswers('node main.js handler.ts'));

      it('soaks it', () => assertSoaks('handler.ts'));
    } else {
      it('is told what this Node needs', async () => {
        assert.match(
          (await folder.attempt('node main.js handler.ts')).stderr,
          /^START_FAILED: .*install tsx, use Node 24/,
        );
      });
    }
  });

  describe('in CommonJS', () => {
    it('serves a request', () => assertAnswers('node server.cjs'));

    it('can require every entry point', async () => {
      await folder.run(`node -e "for (const name of ['model', 'swarm', 'gateway', 'soak']) require('sepal/' + name)"`);
    });

    it('soaks its handler', () => assertSoaks('handler.cjs'));
  });

  for (const [format, extension] of Object.entries({ esm: 'mjs', cjs: 'cjs' })) {
    describe(`bundled by esbuild as ${format}`, () => {
      const [main, handler] = ['main', 'handler'].map((name) => `out/${name}.${extension}`);
      const bundle = (flags) =>
        folder.run(
          `${bin}/esbuild main.js handler.ts --bundle --platform=node --format=${format} --outdir=out --out-extension:.js=.${extension} ${flags}`,
        );

      it('runs and soaks with sepal external', async () => {
        await bundle('--external:sepal');
        await assertAnswers(`node ${main} ${handler}`);
        await assertSoaks(handler);
      });

      it('is told by `start` to mark sepal external', async () => {
        await bundle('');
        assert.match(
          (await folder.attempt(`node ${main} ${handler}`)).stderr,
          /^START_FAILED: .*mark 'sepal' as external/,
        );
      });
    });
  }
});
