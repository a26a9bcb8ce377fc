import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

describe("the process's output streams", () => {
  it('take more listeners without a warning while ten threads run, and get their limit back', async () => {
    const program = `
      import { HandlerPool } from 'sepal';
      const pool = await HandlerPool.start({ handler: 'data:text/javascript,export default function* () {}', size: 10 });
      for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
      await pool.close();
      console.log(process.stdout.getMaxListeners(), process.stderr.getMaxListeners());`;
    const printed = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program]);
    assert.deepEqual(printed, { stdout: '10 10\n', stderr: '' });
  });

  it("get all the lines of a handler's pino transport, even if the pool closes at once", async () => {
    const source = `import pino from ${JSON.stringify(import.meta.resolve('pino'))};
      const log = pino(pino.transport({ target: ${JSON.stringify(fileURLToPath(import.meta.resolve('pino/file.js')))} }));
      export default function* () { for (let i = 0; i < 200; i++) log.info('line'); }`;
    const program = `
      import('sepal').then(async ({ HandlerPool }) => {
        const handler = ${JSON.stringify(`data:text/javascript,${encodeURIComponent(source)}`)};
        const pool = await HandlerPool.start({ handler, size: 1 });
        await pool.open();
        await pool.close({ timeoutMs: 60_000 });
      });`;
    const { stdout } = await promisify(execFile)(process.execPath, ['--eval', program]);
    assert.equal(stdout.match(/"msg":"line"/g)?.length, 200);
  });

  for (const isolation of ['thread', 'process']) {
    it(`get all that teardown prints, with isolation: '${isolation}'`, async () => {
      const source = `export default function* () {}
        export function teardown() {
          for (let i = 0; i < 200; i++) console.log('x'.repeat(99)), console.error('y');
        }`;
      const program = `
        import { HandlerPool } from 'sepal';
        const module = ${JSON.stringify(`data:text/javascript,${encodeURIComponent(source)}`)};
        const pool = await HandlerPool.start({ handler: module, size: 1, processor: { module, isolation: '${isolation}' } });
        await pool.close({ timeoutMs: 60_000 });`;
      const { stdout, stderr } = await promisify(execFile)(process.execPath, [
        '--input-type=module',
        '--eval',
        program,
      ]);
      assert.deepEqual([stdout.length, stderr.length], [2 * 200 * 100, 2 * 200 * 2]);
    });
  }
});
