import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { temporaryFolder } from '../soak/support.js';

export const run = promisify(execFile);

/** The fenced code blocks of a Markdown page, in order. */
export const blocksOf = (page) =>
  Array.from(readFileSync(page, 'utf8').matchAll(/^```(\w*)\r?\n([^]*?)^```/gm), ([, language, text]) => ({
    language,
    text,
  }));

export const textsIn = (blocks, language) =>
  blocks.filter((block) => block.language === language).map(({ text }) => text);

/** A block names its file in its first line, as in `// handler.mjs`. */
export function fileNameOf(text) {
  const name = /^\/\/ ([\w.-]+\.[cm]?js)\b/.exec(text)?.[1];
  assert.ok(name, `This block does not start with its file's name:\n${text}`);
  return name;
}

/** For each spec, an empty project in which `sepal` is installed. */
export function useProject() {
  const temporary = temporaryFolder();
  beforeEach(() => {
    mkdirSync(join(temporary.path, 'node_modules'));
    symlinkSync(process.cwd(), join(temporary.path, 'node_modules', 'sepal'), 'junction');
  });
  const node = (...args) => run(process.execPath, args, { cwd: temporary.path, timeout: 100_000 });
  return {
    node,
    write: (text) => writeFileSync(join(temporary.path, fileNameOf(text)), text),
    /** The file must exit with 0, having printed the `// > ` lines of `text` and nothing else. */
    async expectOutput(file, text) {
      const promised = (text.match(/(?<=^\/\/ > ).*/gm) ?? []).map((line) => `${line}\n`).join('');
      assert.deepEqual({ ...(await node(file)) }, { stdout: promised, stderr: '' });
    },
  };
}

/** Runs an example's server on a free port, gives `use` its address, and checks that it exits on SIGTERM. */
export async function withServer(example, use) {
  const server = spawn(process.execPath, [`dist/examples/${example}/server.js`, '0'], { stdio: ['ignore', 'pipe', 2] });
  const exited = once(server, 'close');
  try {
    const [line] = await Promise.race([once(server.stdout, 'data'), exited]);
    assert.match(String(line), /^listening /);
    await use(String(line).split(/\s/)[1], server);
  } finally {
    server.kill('SIGTERM');
  }
  assert.deepEqual(await exited, [0, null]);
}
