// Gets parts of a model's files onto the disk, and says where they are.
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import PQueue from 'p-queue';
import { noop, onAbort } from '../../async.js';
import { sum } from '../../sum.js';
import type { FetchOptions, HubFile, HubSnapshot } from '../types.js';
import { broken, checkAborted } from '../checkpoint/files.js';
import type { Span } from '../gguf/types.js';
import { fetchFiles, findCached } from './download.js';
import { Hub, ignoresRanges } from './hub.js';
import { listedFile, type Source, storeName } from './source.js';
import { downloadSpan } from './span-download.js';
import { isStored, modelFolder } from './store.js';

const SPANS_AT_ONCE = 6;
/** A file this much larger than what is lacking of it is fetched whole, so that other programs can use it too. */
const WHOLE_FILE_RATIO = 1.1;

/** Where a span's first byte is on disk. */
export interface Place {
  readonly path: string;
  readonly offset: number;
}

/** What one call does about one file. */
interface Plan {
  readonly file: HubFile;
  /** The spans to fetch, by their paths in the store. */
  readonly lacking: Map<string, Span>;
  /** Set once the whole file is known to be on disk. */
  wholePath: string | undefined;
  isWhole: boolean;
  doneBytes: number;
}

const lackingBytes = ({ lacking }: Plan): number => sum([...lacking.values()].map(({ bytes }) => bytes));
const spansFolder = (name: string, { hash }: HubFile): string => join(modelFolder(name), 'downloaded', hash);

/** Says where each span is, after fetching those that are not on disk. With `whole`, all are in whole files. */
export async function fetchSpans(
  source: Source,
  spans: readonly Span[],
  options: FetchOptions & { readonly whole?: boolean | undefined } = {},
): Promise<Place[]> {
  const { folder, snapshot } = source;
  const { signal, whole = false } = options;
  checkAborted(signal);
  if (!snapshot) return spans.map(({ file, offset }) => ({ path: join(folder, file), offset }));

  const plans = new Map<string, Plan>();
  const folders = new Map<string, string>();
  const pathOf = ({ file, offset, bytes }: Span): string => join(folders.get(file)!, `${offset}-${bytes}`);
  for (const name of new Set(spans.map(({ file }) => file))) {
    const file = listedFile(snapshot, name);
    const wholePath = await findCached(folder, file, signal);
    plans.set(name, { file, lacking: new Map(), wholePath, isWhole: whole, doneBytes: 0 });
    folders.set(name, spansFolder(storeName(source), file));
  }
  for (const span of spans) {
    const { file, lacking, wholePath } = plans.get(span.file)!;
    const { offset, bytes } = span;
    if (![offset, bytes, file.bytes - offset - bytes].every((count) => Number.isSafeInteger(count) && count >= 0)) {
      throw broken(
        `${file.name} of ${snapshot.repository}`,
        `has ${file.bytes} bytes, and so no ${bytes} at ${offset}`,
      );
    }
    if (wholePath) continue;
    const path = pathOf(span);
    if (whole || !(await isStored(path, (sealed) => sealed === bytes, signal))) lacking.set(path, span);
  }

  const needed = [...plans.values()].filter(({ lacking }) => lacking.size > 0);
  for (const plan of needed) plan.isWhole ||= plan.file.bytes <= WHOLE_FILE_RATIO * lackingBytes(plan);
  await carryOut(source, snapshot, needed, options);
  return spans.map((span) => {
    const { wholePath } = plans.get(span.file)!;
    return wholePath ? { path: wholePath, offset: span.offset } : { path: pathOf(span), offset: 0 };
  });
}

async function carryOut(source: Source, snapshot: HubSnapshot, plans: Plan[], options: FetchOptions): Promise<void> {
  const countTotal = (): number => sum(plans.map((plan) => (plan.isWhole ? plan.file.bytes : lackingBytes(plan))));
  let totalBytes = countTotal();
  for (const plan of plans) {
    const { file } = plan;
    const report = (bytes: number, notice?: string): void => {
      plan.doneBytes = bytes;
      const doneBytes = sum(plans.map((each) => each.doneBytes));
      options.onProgress?.({ file: file.name, doneBytes, totalBytes, ...(notice && { notice }) });
      checkAborted(options.signal);
    };
    try {
      if (!plan.isWhole) await downloadSpans(storeName(source), snapshot, plan, report, options.signal);
    } catch (error) {
      if (!ignoresRanges(error)) throw error;
      plan.isWhole = true;
      totalBytes = countTotal();
    }
    if (!plan.isWhole) continue;
    await fetchFiles(source.folder, snapshot, [file.name], {
      signal: options.signal,
      onProgress: ({ doneBytes, notice }) => report(doneBytes, notice),
    });
    // Another process may have fetched it meanwhile.
    if (plan.doneBytes < file.bytes) report(file.bytes);
    plan.wholePath = join(source.folder, file.name);
  }
}

/** The first failure stops the others, and is thrown once nothing is being written any more. */
async function downloadSpans(
  name: string,
  { repository, commit }: HubSnapshot,
  { file, lacking }: Plan,
  reportAll: (bytes: number, notice?: string) => void,
  outer: AbortSignal | undefined,
): Promise<void> {
  checkAborted(outer);
  const stop = new AbortController();
  const { signal } = stop;
  await using hub = new Hub(repository, signal);
  const unwatch = outer && onAbort(outer, () => stop.abort());
  let doneBytes = 0;
  const download = async ([path, { offset, bytes }]: [string, Span]): Promise<void> => {
    let had = 0;
    const report = (has: number, notice?: string): void => {
      doneBytes += has - had;
      had = has;
      reportAll(doneBytes, notice);
    };
    const range = { commit, file, start: offset, end: offset + bytes, mustBeHonoured: true };
    if (signal.aborted) return;
    await downloadSpan(hub, { range, name, path, report, signal }).catch((error: unknown) => stop.abort(error));
  };
  const [first, ...others] = lacking;
  const queue = new PQueue({ concurrency: SPANS_AT_ONCE });
  // One goes alone, so that a server that ignores ranges starts to send its whole file only once.
  await download(first!);
  await queue.addAll(others.map((entry) => () => download(entry)));
  unwatch?.();
  checkAborted(outer);
  signal.throwIfAborted();
}

/** The path of a file that begins with the first `bytes` of `name`, or with all of it. Each call fetches only what is new. */
export async function fetchStart(
  source: Source,
  name: string,
  bytes: number,
  { onProgress, signal }: FetchOptions = {},
): Promise<string> {
  const { folder, snapshot } = source;
  checkAborted(signal);
  if (!snapshot) return join(folder, name);
  const file = listedFile(snapshot, name);
  const wholePath = await findCached(folder, file, signal);
  if (wholePath) return wholePath;
  const path = join(spansFolder(storeName(source), file), 'start');
  if (await isStored(path, (sealed) => sealed >= Math.min(bytes, file.bytes), signal)) return path;

  // To the end of what is there, so that no damage is left behind the bytes that were asked for.
  const end = Math.min(file.bytes, Math.max(bytes, (await stat(path).catch(noop))?.size ?? 0));
  const report = (doneBytes: number, notice?: string): void => {
    onProgress?.({ file: name, doneBytes, totalBytes: end, ...(notice && { notice }) });
    checkAborted(signal);
  };
  await using hub = new Hub(snapshot.repository, signal);
  const range = { commit: snapshot.commit, file, start: 0, end, mustBeHonoured: false };
  await downloadSpan(hub, { range, name: storeName(source), path, report, signal });
  return path;
}
