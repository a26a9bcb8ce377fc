import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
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
