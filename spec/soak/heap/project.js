import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { blame } from '#lib/soak/heap/blame.js';

export const PACKAGES = fileURLToPath(new URL('../../../node_modules', import.meta.url));
const SAVE_SCRIPTS = fileURLToPath(import.meta.resolve('#lib/soak/heap/save-scripts.cjs'));
const CALLS = 500;

const DRIVER = `(async () => {
  const loaded = await import(require('node:url').pathToFileURL(process.argv[2]));
  const work = loaded.work ?? loaded.default.work;
  for (const name of ['before', 'after']) {
    for (let i = 0; i < ${CALLS}; i++) await work(name + i);
    require('node:v8').writeHeapSnapshot(name);
  }
  require(${JSON.stringify(SAVE_SCRIPTS)})('after');
  process.exit();
})();`;

/** A user's project in a new folder below `parent`. It can import Sepal's packages. `files` maps paths to lines. */
export class Project {
  constructor(parent, files) {
    const above = realpathSync(mkdtempSync(join(parent, 'project-')));
    symlinkSync(PACKAGES, join(above, 'node_modules'));
    this.folder = join(above, 'my app');
    for (const [name, lines] of Object.entries({ ...files, 'driver.cjs': [DRIVER] })) {
      mkdirSync(dirname(this.path(name)), { recursive: true });
      writeFileSync(this.path(name), lines.join('\n'));
    }
  }

  path(name) {
    return join(this.folder, name);
  }

  node(...args) {
    return promisify(execFile)(process.execPath, args, { cwd: this.folder });
  }

  /** The best suspect, after many calls of the `work(id)` that `entry` exports. */
  async blame(entry, ...flags) {
    await this.node(...flags, 'driver.cjs', entry);
    return (await blame(this.path('before'), this.path('after'), CALLS))[0];
  }

  /** Such as `seen src/store.ts:6`. */
  where({ variable, file, line }) {
    return `${variable ?? ''} ${file?.replace(`${this.folder}/`, '')}:${line}`.trim();
  }
}

export const STORE_TS = [
  'interface Visit {',
  '  id: string;',
  '}',
  '',
  '// A comment.',
  'export const visits: Map<string, Visit> = new Map();',
  'export function work(id: string): void {',
  '  visits.set(id, { id });',
  '}',
];
