import { existsSync } from 'node:fs';
import { mkdir, rename, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

/** The ONNX export of sentence-transformers/all-MiniLM-L6-v2. */
const REPOSITORY = 'Xenova/all-MiniLM-L6-v2';

/** Fetches one of the model's files, the first time, and returns its path. */
export async function download(file: string): Promise<string> {
  const path = join(homedir(), '.cache', 'sepal-examples', REPOSITORY, file);
  if (existsSync(path)) return path;
  const response = await fetch(`https://huggingface.co/${REPOSITORY}/resolve/main/${file}`);
  if (!response.ok) throw new Error(`${response.url} answered with status ${response.status}`);
  const partial = `${path}.${process.pid}`;
  await mkdir(dirname(path), { recursive: true });
  await writeFile(partial, response.body!);
  await rename(partial, path);
  return path;
}
