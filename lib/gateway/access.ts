import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { invalid, SepalError, show } from '../errors.js';
import type { ServerOptions } from './options.js';

/** Public DNS has no such names. A client in a container comes as host.docker.internal. */
const PRIVATE_NAME = /\.(internal|localhost)$/;

const digest = (key: string): Buffer => createHash('sha256').update(key).digest();

const parseUrl = (text: string): URL | undefined => (URL.canParse(text) ? new URL(text) : undefined);

function checkKey(key: string): string {
  if (/^[!-~]+$/.test(key.trim())) return key.trim();
  throw new SepalError('INVALID_ARGUMENT', 'An API key must be printable ASCII without spaces, and not empty');
}

/** As a browser writes it. Extensions and desktop apps have schemes of their own. */
function checkOrigin(text: string): string {
  const url = parseUrl(text.trim());
  if (url?.host && /^\/?$/.test(url.pathname)) return `${url.protocol}//${url.host}`;
  if (text === '*') return text;
  throw invalid('An allowed origin', "'*', or a scheme and a host such as https://chat.example.com", text);
}

function checkHostName(text: string): string {
  if (/^[\w.-]+$/.test(text.trim())) return text.trim().toLowerCase();
  throw invalid('An allowed host', 'a name with no scheme or port, such as sepal.example.com', text);
}

/** A browser can put a key on a navigation only as the password of Basic authentication. */
function presentedKey(authorization = ''): string {
  const [, scheme = '', value = ''] = /^(bearer|basic) +(\S+)$/i.exec(authorization) ?? [];
  if (scheme.toLowerCase() !== 'basic') return value;
  const pair = Buffer.from(value, 'base64').toString();
  return pair.slice(pair.indexOf(':') + 1);
}

/** Who may ask. It does no I/O. */
export class Access {
  readonly #digests: Buffer[];
  readonly #origins: Set<string>;
  readonly #hosts: Set<string>;

  constructor({ apiKeys = [], allowOrigins = [], allowHosts = [], host = '' }: ServerOptions) {
    for (const [name, list] of Object.entries({ apiKeys, allowOrigins, allowHosts })) {
      if (Array.isArray(list) && list.every((item) => typeof item === 'string')) continue;
      throw new SepalError('INVALID_ARGUMENT', `${name} must be a list of strings`);
    }
    this.#digests = apiKeys.map((key) => digest(checkKey(key)));
    this.#origins = new Set(allowOrigins.map(checkOrigin));
    this.#hosts = new Set(['localhost', host.toLowerCase(), ...allowHosts.map(checkHostName)]);
  }

  get hasKeys(): boolean {
    return this.#digests.length > 0;
  }

  /** Returns the caller's name: the number of its key, which tells nothing of the key. */
  identify({ authorization, 'x-api-key': header }: IncomingHttpHeaders): number {
    if (!this.hasKeys) return 0;
    // Anthropic's SDK sends both if it finds both in its environment.
    for (const key of [presentedKey(authorization), String(header ?? '')]) {
      const presented = digest(key);
      // Digests are all of one length, and every one is compared.
      const index = this.#digests.map((known) => timingSafeEqual(known, presented)).indexOf(true);
      if (index >= 0) return index + 1;
    }
    const problem = authorization || header ? 'The API key is wrong' : 'No API key was given';
    throw new SepalError('BAD_API_KEY', `${problem}. Send it as "Authorization: Bearer KEY" or "X-Api-Key: KEY"`);
  }

  /** A page whose own name has been pointed at this machine is of the same origin, so only its name gives it away. */
  checkHost({ host }: IncomingHttpHeaders): void {
    if (this.hasKeys || host === undefined) return;
    const name = parseUrl(`http://${host}`)?.hostname;
    if (name && (this.#hosts.has(name) || PRIVATE_NAME.test(name) || isIP(name.replace(/^\[|\]$/g, '')))) return;
    const ways = 'Use an IP address, or start it with --allow-host or --api-key';
    throw new SepalError('FOREIGN_ORIGIN', `This server has no key, and does not answer as ${show(host)}. ${ways}`);
  }

  /** Returns the origin if it is another one that is allowed. Browsers name it on every POST, simple or not. */
  checkOrigin({ origin, host }: IncomingHttpHeaders): string | undefined {
    if (origin === undefined || (host && parseUrl(origin)?.host === host.toLowerCase())) return undefined;
    if (this.#origins.has(origin) || this.#origins.has('*')) return origin;
    throw new SepalError('FOREIGN_ORIGIN', `Pages from ${show(origin)} may not call this server. See --allow-origin`);
  }
}
