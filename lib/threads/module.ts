import { resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { invalid } from '../errors.js';
import { importTypeScript, isTypeScript } from './typescript.js';

/** What a handler module and a processor module have in common. */
export interface UserModule<Main> {
  readonly default: Main;
  readonly setup?: (data: unknown, thread: { index: number; data: unknown }) => unknown;
  readonly teardown?: () => unknown;
  readonly onBroadcast?: (value: unknown) => unknown;
}

/** A path is taken from the working directory. */
export function moduleUrl(option: string, module: unknown): string {
  if (module instanceof URL) return module.href;
  if (typeof module !== 'string' || module === '') throw invalid(option, "a module's path or URL", module);
  return /^(file|data):/.test(module) ? module : pathToFileURL(resolve(module)).href;
}

export const moduleName = (url: string): string => (url.startsWith('file:') ? fileURLToPath(url) : url.slice(0, 80));

export async function loadModule<Module extends UserModule<unknown>>(url: string): Promise<Module> {
  const loaded = (await (isTypeScript(url) ? importTypeScript(url) : import(url))) as Module;
  // TypeScript compiled to CommonJS puts all of its exports under `default`.
  const module = (loaded.default as { __esModule?: true } | undefined)?.__esModule
    ? (loaded.default as Module)
    : loaded;
  if (typeof module.default !== 'function') throw invalid('Its default export', 'a function', module.default);
  return module;
}
