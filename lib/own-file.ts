import { existsSync } from 'node:fs';
import { SepalError } from './errors.js';
import { PACKAGE } from './package-name.js';

/** A file that a thread or a child process loads, by its path in `lib/`. A bundle leaves such files behind. */
export function ownFile(path: string): URL {
  // A CommonJS bundle has no `import.meta`.
  const url = import.meta.url && new URL(path, import.meta.url);
  if (url && existsSync(url)) return url;
  throw new SepalError(
    'START_FAILED',
    `Sepal cannot find its file ${path}. Its threads load its files from disk, so it cannot be bundled: ` +
      `mark '${PACKAGE}' as external (for esbuild, --external:${PACKAGE})`,
  );
}
