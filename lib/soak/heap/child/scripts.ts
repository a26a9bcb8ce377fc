import { isAbsolute, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { fileOf, readText } from './files.js';
import { type Mapping, type Origin, type Position, readSourceMap } from './source-map.js';
import { parseTree, type Syntax } from './syntax.js';

const SEPAL = fileURLToPath(new URL('../../../', import.meta.url));
/** The last such folder is the package's own, under npm, pnpm and Yarn alike. */
const IN_PACKAGE = /^(?:.*[\\/])?node_modules[\\/]((?:@[^\\/]+[\\/])?[^\\/]+)(?=[\\/])/;
/** Such as undici, which is Node's `fetch`. */
const BUILT_INTO_NODE = /^node:internal\/deps\/([^/]+)/;

export type Author = 'user' | 'package' | 'sepal' | 'node';

/** What `saveScripts` writes beside a snapshot. */
interface SavedScripts {
  /** By name or URL. */
  scripts: Record<string, { text: string; mapUrl?: string }>;
  versions: Record<string, string | undefined>;
}

export function authorOf(file: string): Author {
  if (file.startsWith(SEPAL)) return 'sepal';
  if (IN_PACKAGE.test(file) || BUILT_INTO_NODE.test(file)) return 'package';
  return isAbsolute(file) ? 'user' : 'node';
}

/** The code that a thread ran under one name. Its text is read and parsed when it is first needed. */
export class Script {
  readonly author: Author;
  #text: string | undefined;
  #mapUrl: string | undefined;
  #mapping: Mapping | undefined | null = null;
  #tree: Syntax[] | undefined;

  constructor(
    readonly file: string,
    saved?: SavedScripts['scripts'][string],
  ) {
    this.author = authorOf(file);
    this.#text = saved?.text;
    this.#mapUrl = saved?.mapUrl;
  }

  get text(): string {
    return (this.#text ??= readText(this.file));
  }

  /** Empty if the text is missing, or is not JavaScript. */
  get tree(): Syntax[] {
    return (this.#tree ??= parseTree(this.text));
  }

  /** A package's map is not followed: it mostly names files that were never published. */
  originOf(position: Position): Origin & { author: Author } {
    if (this.#mapping === null) {
      const url = this.author === 'user' && (this.#mapUrl || this.#mapUrlInText());
      this.#mapping = url ? readSourceMap(this.file, url) : undefined;
    }
    const origin = this.#mapping?.(position);
    if (!origin) return { file: this.file, line: position.line, author: this.author };
    // A bundle holds the code of packages too.
    return { ...origin, author: IN_PACKAGE.test(origin.file) ? 'package' : 'user' };
  }

  #mapUrlInText(): string | undefined {
    return /^\/\/# sourceMappingURL=(.+)/
      .exec(this.text.slice(this.text.lastIndexOf('//# sourceMappingURL=')))?.[1]
      ?.trim();
  }
}

/** The scripts of one thread: as it saved them beside its snapshot, or else as they are on disk. */
export class Scripts {
  readonly #byFile = new Map<string, Script>();
  readonly #versions: SavedScripts['versions'];

  constructor(snapshot: string) {
    const { scripts = {}, versions = {} } = JSON.parse(
      readText(resolve(`${snapshot}.scripts.json`)) || '{}',
    ) as Partial<SavedScripts>;
    this.#versions = versions;
    for (const [name, saved] of Object.entries(scripts))
      this.#byFile.set(fileOf(name), new Script(fileOf(name), saved));
  }

  get(name: string): Script {
    const file = fileOf(name);
    if (!this.#byFile.has(file)) this.#byFile.set(file, new Script(file));
    return this.#byFile.get(file)!;
  }

  /** The user's scripts that have this word in them. */
  mentioning(word: string): Script[] {
    return [...this.#byFile.values()].filter((script) => script.author === 'user' && script.text.includes(word));
  }

  /** `file` must be a package's. */
  packageOf(file: string): { name: string; version: string | undefined } {
    const builtIn = BUILT_INTO_NODE.exec(file)?.[1];
    if (builtIn) return { name: builtIn, version: this.#versions[builtIn] };
    const [folder, name] = IN_PACKAGE.exec(file) as unknown as [string, string];
    const manifest = readManifest(folder);
    // The folder's name may be an alias.
    return { name: textOf(manifest?.name) ?? name.replace('\\', '/'), version: textOf(manifest?.version) };
  }
}

const textOf = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined);

function readManifest(folder: string): Record<string, unknown> | undefined {
  try {
    return JSON.parse(readText(join(folder, 'package.json'))) as Record<string, unknown>;
  } catch {
    return undefined; // A bundle may run without the packages that it was made from.
  }
}
