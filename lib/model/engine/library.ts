import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { LibraryHandle } from 'koffi';
import { messageOf, SepalError } from '../../errors.js';

const PLATFORMS: Record<string, string> = {
  'linux-x64': 'linux-x64',
  'linux-arm64': 'linux-arm64',
  'darwin-arm64': 'mac-arm64-metal',
  'darwin-x64': 'mac-x64',
  'win32-x64': 'win-x64',
};

const host = `${process.platform}-${process.arch}`;
export const PACKAGE = `@node-llama-cpp/${PLATFORMS[host] ?? host}`;

/** Where a package keeps its shared libraries, and its version. */
export async function findLibraries(name: string): Promise<{ folder: string; version: string }> {
  const found = (await import(name)) as { getBinsDir(): { binsDir: string; packageVersion: string } };
  const { binsDir, packageVersion } = found.getBinsDir();
  return { folder: join(binsDir, readdirSync(binsDir)[0]!), version: packageVersion };
}

function unavailable(cause: unknown): never {
  const message =
    `llama.cpp cannot be loaded on ${host}: ${messageOf(cause)}. It needs the optional packages koffi and ${PACKAGE}, ` +
    `which exist for ${Object.keys(PLATFORMS).join(', ')}; it also needs glibc 2.34, macOS 14, or on Windows the Visual C++ runtime`;
  throw new SepalError('ENGINE_UNAVAILABLE', message, { cause });
}

export const { default: koffi } = await import('koffi').catch(unavailable);
export const libraries = await findLibraries(PACKAGE).catch(unavailable);

export function openLibrary(pattern: RegExp): LibraryHandle {
  try {
    const file = readdirSync(libraries.folder).find((name) => pattern.test(name));
    return koffi.load(join(libraries.folder, file!));
  } catch (error) {
    unavailable(error);
  }
}

/** An address. It is the same on every thread, and koffi checks nothing about it. */
export type Pointer<Kind extends string> = bigint & { readonly kind: Kind };

/** What each C type in a signature is in JavaScript. A result that can be null says so with `?`. */
interface Values {
  void: void;
  bool: boolean;
  int: number;
  int64: number;
  size_t: number;
  float: number;
  str: string;
  data: ArrayBufferView | ArrayBuffer | bigint | null;
  address: bigint;
}

const SCALARS = new Set(['void', 'bool', 'int', 'int64', 'size_t', 'float', 'str']);

type Value<Name> = Name extends `${infer Base}?`
  ? Value<Base> | null
  : Name extends keyof Values
    ? Values[Name]
    : Pointer<Name & string>;
type List<Text> = Text extends ''
  ? []
  : Text extends `${infer First} ${infer Rest}`
    ? [Value<First>, ...List<Rest>]
    : [Value<Text>];

/** `'tensor int > tensor'` is a function of a tensor and an int. Names that are not in `Values` are pointers. */
export type Bound<Signature> = Signature extends `${infer Parameters} > ${infer Result}`
  ? (...args: List<Parameters>) => Value<Result>
  : never;

export function parseSignature(signature: string): [result: string, parameters: string[]] {
  const cType = (name: string): string => (SCALARS.has(name) ? name : 'void *');
  const [parameters, result] = signature.split(' > ') as [string, string];
  return [cType(result), parameters.split(' ').filter(Boolean).map(cType)];
}

/** One table gives koffi its declarations and the compiler its types, so they cannot disagree. */
export function bind<const Table extends Record<string, string>>(
  library: LibraryHandle,
  prefix: string,
  table: Table,
): { readonly [Name in keyof Table]: Bound<Table[Name]> } {
  const entries = Object.entries(table).map(([name, text]) => [
    name,
    library.func(prefix + name, ...parseSignature(text)),
  ]);
  return Object.fromEntries(entries) as never;
}
