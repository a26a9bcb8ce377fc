// SEPAL_LLAMA_DIR names the folder for llama.cpp's build and the GGUF files, in place of `.llama`.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../../../', import.meta.url));
const FOLDER = resolve(process.env.SEPAL_LLAMA_DIR ?? join(ROOT, '.llama'));

function runScript(path: string, ...args: string[]): void {
  execFileSync(join(ROOT, path), [FOLDER, ...args], { stdio: ['ignore', 2, 2] });
}

/** The path of one of llama.cpp's programs. They are built the first time. */
export function tool(name: string): string {
  const path = join(FOLDER, 'llama.cpp/build/bin', name);
  if (!existsSync(path)) runScript('bench/llama/build.sh');
  return path;
}

/** The file that both sides run: `model` itself, or a Q4_K_M of that model on the hub, made the first time. */
export function ggufOf(model: string): string {
  if (model.endsWith('.gguf')) return resolve(model);
  const path = join(FOLDER, 'gguf', `${basename(model)}-Q4_K_M.gguf`);
  if (!existsSync(path)) runScript('spec/gguf/make.sh', model);
  return path;
}
