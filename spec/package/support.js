// Sepal as a user gets it: packed or cloned, then installed into an empty folder. This needs the npm registry.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';

const root = mkdtempSync(join(tmpdir(), 'sepal-package-'));
process.once('exit', () => rmSync(root, { recursive: true }));

/** Without what `npm run` adds, which would let a command find this checkout's tools. */
const ENV = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(package_|lifecycle_|config_local_prefix)/.test(name)),
  ),
  PATH: [
    dirname(process.execPath),
    ...process.env.PATH.split(delimiter).filter((path) => !path.includes('node_modules')),
  ].join(delimiter),
  TMPDIR: root,
};

/** npm prints these about the machine's own settings, before any command that it runs. */
const SETTINGS_WARNING = /^npm warn Unknown (env|user|global) config .*\n/gm;

export class Folder {
  constructor(name) {
    mkdirSync((this.path = join(root, name)));
  }

  /** Runs a line of shell, and resolves to `{ code, stdout, stderr }`. */
  attempt(line) {
    return new Promise((done) => {
      execFile('sh', ['-c', line], { cwd: this.path, env: ENV, timeout: 540_000 }, (error, stdout, stderr) =>
        done({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr: stderr.replace(SETTINGS_WARNING, '') }),
      );
    });
  }

  /** The same for a line that must succeed. */
  async run(line) {
    const result = await this.attempt(line);
    assert.equal(result.code, 0, `${line}\n${result.stdout}${result.stderr}`);
    return result;
  }

  has(file) {
    return existsSync(join(this.path, file));
  }
}

function memoize(make) {
  let made;
  return () => (made ??= make());
}

/** A git repository of the working tree, so that what is not committed yet is checked too. */
export const repository = memoize(async () => {
  const folder = new Folder('repository');
  const { stdout } = await folder.run(`git -C '${resolve()}' ls-files -z --cached --others --exclude-standard`);
  for (const file of stdout.split('\0').filter(existsSync)) cpSync(file, join(folder.path, file));
  await folder.run(
    'git init -q && git add -A && git -c user.name=spec -c user.email=spec@localhost commit -qm Snapshot',
  );
  symlinkSync(resolve('node_modules'), join(folder.path, 'node_modules'));
  return folder;
});

export const tarball = memoize(async () => {
  const folder = await repository();
  await folder.run('mkdir -p dist/lib && touch dist/lib/stale.js');
  return join(folder.path, (await folder.run('npm pack --silent')).stdout.trim());
});

export const poolTarball = memoize(async () => {
  const { stdout } = await (await repository()).run('npm run --silent pack:pool');
  return stdout.trim();
});

/** Users' tools, not Sepal's, so they are in no manifest. They stay outside the projects, where Node cannot find them. */
export const tools = memoize(async () => {
  const { path } = await project('tools', 'publint@0.3 @arethetypeswrong/cli@0.18 tsx@4 esbuild@0.28 typescript@5');
  return join(path, 'node_modules/.bin');
});

/** A new project that has run `npm install ARGS`, with the result in `installed`, and then got `fixtures/`. */
export async function project(name, args) {
  const folder = new Folder(name);
  writeFileSync(join(folder.path, 'package.json'), '{ "type": "module" }');
  folder.installed = await folder.run(`npm install ${args}`);
  cpSync(new URL('./fixtures', import.meta.url), folder.path, { recursive: true });
  return folder;
}

export const installed = memoize(async () => project('tarball', await tarball()));

/** `--no` keeps npx from fetching a package of that name if the command is missing. */
export const SEPAL = 'npx --no -- sepal';

export const TSC = resolve('node_modules/.bin/tsc');
export const STRICT = '--strict --target es2022 --types node';

export async function assertWatches(folder, name) {
  const { stdout, stderr } = await folder.run(`SEPAL_WATCH_REPORT=watched node --import ${name}/soak/watch watched.js`);
  assert.equal(stdout, 'served\n');
  assert.match(stderr, /^Sepal is watching[^]*^INCONCLUSIVE[^]*^Report: .*report\.html$/m);
  assert.deepEqual(JSON.parse((await folder.run('cat watched/report.json')).stdout).totals.ends, { 200: 1 });
}

export async function assertDemo(folder, flags = '') {
  const { stdout, stderr } = await folder.run(`${SEPAL} demo ${flags}`);
  assert.match(stdout, /Pushes: \d+ sent, [1-9]\d* used.*\nStill held: 0 sessions, 0 queue entries, 0 KV bytes\n$/);
  assert.doesNotMatch(stderr, /Warning/);
  return stdout;
}
