// What `--url`, `--method`, `--header` and `--body` mean.
import { validateHeaderName, validateHeaderValue } from 'node:http';
import { unescape } from 'node:querystring';
import { invalid, messageOf, SepalError } from '../../../errors.js';
import { withoutSecrets } from '../../report/secrets.js';

const ID = '{id}';
/** Headers about the connection and the body's framing, which the HTTP client sets itself. */
const RESERVED = /^(content-length|transfer-encoding|keep-alive|upgrade|expect)$/;

export interface RequestOptions {
  /**
   * Each is `URL`, `METHOD URL` or `METHOD URL BODY`. `{id}` in a path, a header or a body is a new number for each
   * request. Redirects are not followed, and certificates are not checked.
   */
  urls?: readonly string[] | undefined;
  method?: string | undefined;
  headers?: Record<string, string> | undefined;
  /** For URLs that have none. With a body, the method is POST by default, and the content type is guessed. */
  body?: string | Uint8Array | undefined;
}

/** Its path, headers and body may still hold the placeholder. */
export interface HttpRequest {
  origin: string;
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string | Uint8Array | null;
}

export const isHttp = ({ origin }: HttpRequest): boolean => origin.startsWith('http');

/** For the report. */
export const requestText = ({ method, origin, path }: HttpRequest): string =>
  withoutSecrets(`${method} ${origin}${path}`);

export function withId({ origin, method, path, headers, body }: HttpRequest, id: number): HttpRequest {
  const fill = (text: string): string => text.replaceAll(ID, String(id));
  return {
    origin,
    method,
    path: fill(path),
    headers: Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, fill(value)])),
    body: typeof body === 'string' ? fill(body) : body,
  };
}

/** A number that no other request of the run has. It fits a database's 32-bit integer for a billion requests. */
export const idOf = (seed: number, number: number): number => (100 + (seed % 900)) * 1_000_000 + number;

function contentTypeOf(body: string | Uint8Array): string {
  if (typeof body !== 'string') return 'application/octet-stream';
  if (/^\s*[{["]/.test(body.replaceAll(ID, '1'))) return 'application/json';
  return /^[^\s=&]+=\S*$/.test(body) ? 'application/x-www-form-urlencoded' : 'text/plain';
}

function checkedHeaders(headers: RequestOptions['headers'] = {}): Record<string, string> {
  if (typeof headers !== 'object' || headers === null) throw invalid('headers', 'an object', headers);
  const entries = Object.entries(headers).map(([name, value]): [string, string] => {
    try {
      validateHeaderName(name);
      validateHeaderValue(name, value);
    } catch (cause) {
      throw new SepalError('INVALID_ARGUMENT', messageOf(cause), { cause });
    }
    if (RESERVED.test(name.toLowerCase())) throw new SepalError('INVALID_ARGUMENT', `The header ${name} cannot be set`);
    return [name.toLowerCase(), String(value)];
  });
  return Object.fromEntries(entries);
}

function parseRequest(line: unknown, shared: RequestOptions): HttpRequest {
  const [, ownMethod, address = '', ownBody] = /^\s*(?:([a-z-]+)\s+)?(\S+)\s*(.*?)\s*$/is.exec(String(line)) ?? [];
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (!url || !/^(http|ws)s?:$/.test(url.protocol)) throw invalid('A URL', 'like http://127.0.0.1:3000/items', line);
  if (ownBody && !ownMethod) throw invalid('A URL', 'one word (write a space as %20), or METHOD URL BODY', line);
  const method = (ownMethod ?? shared.method ?? (shared.body === undefined ? 'GET' : 'POST')).toUpperCase();
  if (!/^[A-Z-]+$/.test(method) || method === 'CONNECT') throw invalid('A method', 'such as GET or POST', method);
  const body = ownBody || (method === 'GET' || method === 'HEAD' ? null : (shared.body ?? null));
  const login = unescape(`${url.username}:${url.password}`);
  const headers = {
    ...(body !== null && { 'content-type': contentTypeOf(body) }),
    ...(url.username && { authorization: `Basic ${Buffer.from(login).toString('base64')}` }),
    ...checkedHeaders(shared.headers),
  };
  const path = `${url.pathname}${url.search}`.replaceAll(encodeURI(ID), ID);
  return { origin: url.origin, method, path, headers, body };
}

export function parseRequests(options: RequestOptions): HttpRequest[] {
  const { urls = [], method, body } = options;
  if (!Array.isArray(urls)) throw invalid('urls', 'a list', urls);
  if (method !== undefined && typeof method !== 'string') throw invalid('method', 'a string', method);
  if (body !== undefined && typeof body !== 'string' && !(body instanceof Uint8Array)) {
    throw invalid('body', 'a string or bytes', body);
  }
  const requests = urls.map((line) => parseRequest(line, options));
  if (body !== undefined && !requests.some((request) => request.body === body)) {
    throw new SepalError(
      'INVALID_ARGUMENT',
      'No request would carry the body: each is a GET or a HEAD, or has its own',
    );
  }
  return requests;
}
