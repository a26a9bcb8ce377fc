import assert from 'node:assert/strict';
import { Command } from 'commander';
import { addGenerate } from '#lib/cli/generate.js';
import { addServe } from '#lib/cli/serve.js';
import { addSoak } from '#lib/cli/soak.js';
import { applyVariables } from '#lib/cli/variables.js';
import { sepalIn } from './support.js';

/** The flags that a real command would run with. */
function flagsOf(add, env, ...args) {
  const program = new Command().exitOverride().configureOutput({ writeErr() {} });
  add(program);
  const [command] = program.commands;
  command.parseOptions(args);
  applyVariables(command, env);
  return command.opts();
}

const serve = (env, ...args) => flagsOf(addServe, env, ...args);

describe('SEPAL_ variables', () => {
  it('are read as their flags are', () => {
    const env = { SEPAL_MAX_MEMORY: '2GB', SEPAL_BLOCKS: ' 0:3\r', SEPAL_LOG_LEVEL: 'debug', SEPAL_WEIGHTS: 'F32' };
    const flags = '--max-memory 2GB --blocks 0:3 --log-level debug --weights f32'.split(' ');
    assert.deepEqual(serve(env), serve({}, ...flags));
    assert.equal(serve(env).maxMemory, 2 * 2 ** 30);
  });

  it('turn a switch on only when they say so', () => {
    for (const text of ['1', 'true', 'YES', 'on']) assert.equal(serve({ SEPAL_OPEN: text }).open, true);
    for (const text of ['0', 'False', 'no', 'off', '', ' ']) assert.equal(serve({ SEPAL_OPEN: text }).open, undefined);
    assert.throws(() => serve({ SEPAL_OPEN: 'never' }), /SEPAL_OPEN is invalid\. Give 1 or true/);
  });

  it('spell a negated flag as it is spelt', () => {
    assert.equal(serve({ SEPAL_NO_DRAFT: '1' }).draft, false);
    assert.equal(serve({ SEPAL_NO_DRAFT: '0', SEPAL_DRAFT: 'tiny' }).draft, 'tiny');
    assert.equal(flagsOf(addGenerate, { SEPAL_NO_PUSHES: 'true' }).pushes, false);
    assert.equal(flagsOf(addGenerate, { SEPAL_NO_PUSHES: 'false' }).pushes, true);
  });

  it('give several values between commas, or on lines where a value can have a comma', () => {
    assert.deepEqual(serve({ SEPAL_LISTEN: 'a:1, [::]:2,' }).listen, ['a:1', '[::]:2']);
    assert.deepEqual(serve({ SEPAL_JOIN: 'wrapped\ntoken,b:2' }).join, ['wrapped\ntoken', 'b:2']);
    assert.deepEqual(serve({ SEPAL_API_KEY: 'one,key\nanother' }).apiKey, ['one,key', 'another']);
    const { header, okStatus } = flagsOf(addSoak, { SEPAL_HEADER: 'Accept: a, b\nX: y', SEPAL_OK_STATUS: '404,410' });
    assert.deepEqual([header, okStatus], [{ accept: 'a, b', x: 'y' }, [404, 410]]);
  });

  it('give way to their flag, and to a flag that rules them out', () => {
    assert.deepEqual(serve({ SEPAL_LISTEN: 'a:1' }, '--listen', 'b:2').listen, ['b:2']);
    assert.equal(serve({ SEPAL_PORT: 'bad' }, '--port', '80').port, 80);
    assert.equal(serve({ SEPAL_BLOCKS: '0:3' }, '--num-blocks', '2').blocks, undefined);
    assert.equal(serve({ SEPAL_NUM_BLOCKS: '2' }, '--blocks', '0:3').numBlocks, undefined);
    assert.equal(serve({ SEPAL_DRAFT: 'tiny' }, '--no-draft').draft, false);
  });

  it('are named when they are wrong, without their values', () => {
    assert.throws(() => serve({ SEPAL_PORT: 'secret' }), {
      message: 'error: SEPAL_PORT is invalid. Give a whole number from 0 to 65535.',
    });
    assert.throws(() => serve({ SEPAL_DEVICE: 'tpu' }), /SEPAL_DEVICE is invalid\. Allowed choices/);
    assert.throws(
      () => serve({ SEPAL_BLOCKS: '0:3', SEPAL_NUM_BLOCKS: '2' }),
      /NUM_BLOCKS cannot be used with SEPAL_B/,
    );
  });

  it('leave alone what Kubernetes sets for services called sepal and sepal-metrics', () => {
    const links = ['SEPAL', 'SEPAL_METRICS'].flatMap((service) => [
      [`${service}_PORT`, 'tcp://10.0.0.11:8000'],
      [`${service}_SERVICE_HOST`, '10.0.0.11'],
      [`${service}_SERVICE_PORT`, '8000'],
      [`${service}_PORT_8000_TCP`, 'tcp://10.0.0.11:8000'],
      [`${service}_PORT_8000_TCP_PORT`, '8000'],
    ]);
    assert.deepEqual(serve(Object.fromEntries(links)), serve({}));
  });

  it('reach a command, which names them beside a refusal that comes later', async function () {
    this.timeout(60_000);
    if (process.platform === 'win32') this.skip();
    // The key is for the HTTP server, and is no fault in a node that has none.
    const env = ['env', 'SEPAL_LISTEN=nowhere', 'SEPAL_API_KEY=secret', 'SEPAL_VERSION=1', 'SEPAL_HELP=1'];
    const { code, stderr } = await sepalIn(env, 'serve', 'tiny');
    assert.equal(code, 2);
    assert.match(stderr, /Cannot listen on 'nowhere'.*\n\(flags came from SEPAL_LISTEN, SEPAL_API_KEY\)/);
  });
});
