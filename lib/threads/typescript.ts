import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import { messageOf, SepalError } from '../errors.js';

/** `tsx`, `--import=tsx/esm`, or the path of a file of tsx. */
const TSX_FLAG = /(^|[=\\/])tsx([\\/]|$)/;

let registered: Promise<void> | undefined;

export const isTypeScript = (url: string): boolean => /^file:[^?#]*\.([cm]?ts|tsx)([?#]|$)/.test(url);

/** The path of the tsx to load `url` with: the process's own, or else, if Node cannot strip types, the module's. */
function findTsx(url: string): string | undefined {
  const flags = [...process.execArgv, ...(process.env.NODE_OPTIONS ?? '').split(' ')].filter((flag) =>
    TSX_FLAG.test(flag),
  );
  if (flags.length === 0 && (process.features as { typescript?: unknown }).typescript) return undefined;
  for (const parent of [...flags, url]) {
    try {
      return createRequire(parent).resolve('tsx');
    } catch {
      // It is not installed there, or the flag was no path.
    }
  }
  return undefined;
}

/** On Node 20, tsx installs its hooks only on the main thread, so a worker must register them. */
async function register(tsx: string): Promise<void> {
  for (const name of ['tsx/cjs/api', 'tsx/esm/api']) {
    // Only `require` resolves from a given place, and the CommonJS build that it finds cannot register ESM hooks.
    const file = createRequire(tsx)
      .resolve(name)
      .replace(/\.cjs$/, '.mjs');
    ((await import(pathToFileURL(file).href)) as { register(): void }).register();
  }
}

export async function importTypeScript(url: string): Promise<unknown> {
  const tsx = findTsx(url);
  if (tsx) await (registered ??= register(tsx));
  try {
    return await import(url);
  } catch (cause) {
    if (tsx || (cause as NodeJS.ErrnoException | undefined)?.code !== 'ERR_UNKNOWN_FILE_EXTENSION') throw cause;
    const advice = 'For TypeScript, install tsx, use Node 24, or compile the file first';
    throw new SepalError('INVALID_ARGUMENT', `${messageOf(cause)}. ${advice}`, { cause });
  }
}
