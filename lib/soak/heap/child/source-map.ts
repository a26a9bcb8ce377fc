import { existsSync } from 'node:fs';
import { SourceMap, type SourceMapPayload } from 'node:module';
import { dirname, isAbsolute, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { fileOf, readText } from './files.js';

/** In the code that ran. Lines count from 1, and columns from 0. */
export interface Position {
  line: number;
  column: number;
}

/** In the code as it was written. */
export interface Origin {
  file: string;
  line: number;
  /** Where a minifier changed it. */
  name?: string | undefined;
}

/** Undefined for code that the compiler added. */
export type Mapping = (position: Position) => Origin | undefined;

function decodeDataUrl(url: string): string {
  const data = url.slice(url.indexOf(',') + 1);
  return /^[^,]*;base64,/.test(url) ? Buffer.from(data, 'base64').toString() : decodeURIComponent(data);
}

/** webpack names a source from the root of its project, which the map does not give. It is above the bundle. */
function findAbove(bundle: string, source: string): string {
  for (let folder = dirname(bundle); folder !== dirname(folder); folder = dirname(folder)) {
    if (existsSync(join(folder, source))) return join(folder, source);
  }
  return source;
}

function sourceFile(source: string, root: string | undefined, base: URL): string {
  const name = root && !isAbsolute(source) && !URL.canParse(source) ? `${root.replace(/\/$/, '')}/${source}` : source;
  const inProject = /^webpack:\/\/.*?\/(\.\.?\/.*)/.exec(name)?.[1];
  if (inProject) return findAbove(fileOf(base.href), inProject);
  return isAbsolute(name) ? name : fileOf(new URL(name, base).href);
}

/** The map that a script names. Undefined if it is missing or damaged, and blame then names the script itself. */
export function readSourceMap(script: string, mapUrl: string): Mapping | undefined {
  try {
    const isInline = mapUrl.startsWith('data:');
    const base = new URL(isInline ? '' : mapUrl, pathToFileURL(script));
    const payload = JSON.parse(isInline ? decodeDataUrl(mapUrl) : readText(fileOf(base.href))) as SourceMapPayload;
    payload.sources = payload.sources.map((source) => sourceFile(source ?? '', payload.sourceRoot, base));
    const map = new SourceMap(payload);
    return ({ line, column }) => {
      const entry = map.findEntry(line - 1, column);
      // It is the nearest entry before the position, which says nothing if it is on another line.
      if (!('originalSource' in entry) || !entry.originalSource || entry.generatedLine !== line - 1) return undefined;
      const name = entry.generatedColumn === column ? (entry as { name?: string }).name : undefined;
      return { file: entry.originalSource, line: entry.originalLine + 1, name };
    };
  } catch {
    return undefined;
  }
}
