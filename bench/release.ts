// The last release, built from this repository's history, so that a benchmark can run beside it.
// SEPAL_RELEASE_DIR names the folder for the build, in place of `sepal-bench` in the user's cache folder.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

const COMMIT = 'aaaa533';
const CHECKOUT = fileURLToPath(new URL('../../', import.meta.url));

/** These types are the checkout's. A benchmark must use only what the release has too. */
interface EntryPoints {
  sepal: typeof import('sepal');
  'sepal/model': typeof import('sepal/model');
  'sepal/swarm': typeof import('sepal/swarm');
  'sepal/gateway': typeof import('sepal/gateway');
  'sepal/soak': typeof import('sepal/soak');
}

/** One compiled copy of Sepal. */
export interface Build {
  readonly name: string;
  /** The script of its `sepal` command, to be run by `process.execPath`. */
  readonly command: string;
  import<Name extends keyof EntryPoints>(name: Name): Promise<EntryPoints[Name]>;
}

function buildIn(folder: string, name: string): Build {
  const manifest = join(folder, 'package.json');
  const { bin } = JSON.parse(readFileSync(manifest, 'utf8')) as { bin: { sepal: string } };
  return {
    name,
    command: join(folder, bin.sepal),
    import: (entry) => import(pathToFileURL(createRequire(manifest).resolve(entry)).href),
  };
}

function run(cwd: string, program: string, ...args: string[]): void {
  // Standard output is kept for the benchmarks' results.
  execFileSync(program, args, { cwd, stdio: ['ignore', 2, 2] });
}

/** Builds in a draft folder and renames it, so an interrupted build is never taken for a finished one. */
function compileRelease(folder: string): void {
  const draft = mkdtempSync(`${folder}-draft-`);
  try {
    run(CHECKOUT, 'git', 'archive', '--output', join(draft, 'source.tar'), COMMIT);
    run(draft, 'tar', '-xf', 'source.tar');
    run(draft, 'npm', 'ci', '--ignore-scripts', '--include=dev', '--no-audit', '--no-fund');
    run(draft, 'npm', 'run', 'build');
    renameSync(draft, folder);
  } catch (cause) {
    if (existsSync(folder)) return; // Another run finished the same build first.
    throw new Error(`Could not build commit ${COMMIT}. That needs the full git history and the npm registry`, {
      cause,
    });
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

export const thisBuild = (): Build => buildIn(CHECKOUT, 'this checkout');

/** Compiles the release the first time, with the dependencies of its own lock file. */
export function releaseBuild(): Build {
  const cache = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  const parent = resolve(process.env.SEPAL_RELEASE_DIR || join(cache, 'sepal-bench'));
  const folder = join(parent, COMMIT);
  mkdirSync(parent, { recursive: true });
  if (!existsSync(folder)) compileRelease(folder);
  return buildIn(folder, `commit ${COMMIT}`);
}
