// `npm run pack:pool`: makes the tarball of `sepal-pool` from the compiled library, and prints its path.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { COMMAND, contentsOf, declarationOf, ENTRY_POINTS } from './contents.js';

const NAME = 'sepal-pool';
const CHECKOUT = fileURLToPath(new URL('../../../', import.meta.url));
const LIB = 'dist/lib';

interface Manifest {
  version: string;
  license: string;
  engines: object;
  dependencies: Record<string, string>;
}

function manifestFor(packages: string[]): object {
  const whole = JSON.parse(readFileSync(join(CHECKOUT, 'package.json'), 'utf8')) as Manifest;
  const unlisted = packages.find((name) => !Object.hasOwn(whole.dependencies, name));
  if (unlisted) throw new Error(`${NAME} imports ${unlisted}, which is not among the dependencies in package.json`);
  const entries = Object.entries(ENTRY_POINTS).map(([name, file]) => [name, `./${LIB}/${file}`] as const);
  const exports = Object.fromEntries(entries);
  const subpaths = entries.filter(([name]) => name !== '.');
  return {
    name: NAME,
    version: whole.version,
    description:
      'A pool of worker-thread handlers for stateful sessions, and a harness that finds leaks in Node servers',
    license: whole.license,
    type: 'module',
    engines: whole.engines,
    // Named like the package, so that it does not clash with `sepal`, and `npx` looks for no other package.
    bin: { [NAME]: `${LIB}/${COMMAND}` },
    // These three are for TypeScript's resolution for CommonJS, which does not read `exports`.
    main: exports['.'],
    types: declarationOf(exports['.']!),
    typesVersions: { '*': Object.fromEntries(subpaths.map(([name, file]) => [name.slice(2), [declarationOf(file)]])) },
    exports: { ...exports, './package.json': './package.json' },
    dependencies: Object.fromEntries(packages.map((name) => [name, whole.dependencies[name]])),
  };
}

function fill(folder: string): void {
  const { files, packages } = contentsOf(join(CHECKOUT, LIB));
  for (const file of files) cpSync(join(CHECKOUT, LIB, file), join(folder, LIB, file));
  writeFileSync(join(folder, LIB, 'package-name.js'), `export const PACKAGE = '${NAME}';\n`);
  writeFileSync(join(folder, 'package.json'), `${JSON.stringify(manifestFor(packages), null, 2)}\n`);
  cpSync(join(CHECKOUT, 'LICENSE'), join(folder, 'LICENSE'));
  cpSync(join(CHECKOUT, '.ci', NAME, 'README.md'), join(folder, 'README.md'));
}

const folder = mkdtempSync(join(tmpdir(), `${NAME}-`));
try {
  fill(folder);
  const tarball = execFileSync('npm', ['pack', '--loglevel=warn', folder], { cwd: CHECKOUT, encoding: 'utf8' });
  console.log(join(CHECKOUT, tarball.trim()));
} finally {
  rmSync(folder, { recursive: true });
}
