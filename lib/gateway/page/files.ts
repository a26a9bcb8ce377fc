// The page's files. Each is read from the installed package when a browser asks for it.
import { readdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import type { FastifyInstance } from 'fastify';
import { SepalError, show } from '../../errors.js';

const SCRIPTS = new URL('./browser/', import.meta.url);

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // No string can become HTML, even by a mistake in the page's own code.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ');

const inPackage = (specifier: string): URL => new URL(import.meta.resolve(specifier));

/** A name from a URL is only ever compared with those that exist. */
function locate(name: string): URL {
  if (name === 'style.css') return inPackage('#page/style.css');
  // A browser cannot import a package by its name, so it gets the package's build in place of the file that does.
  if (name === 'markdown-it.js') return inPackage('markdown-it/browser');
  if (name.endsWith('.js') && readdirSync(SCRIPTS).includes(name)) return new URL(name, SCRIPTS);
  throw new SepalError('NOT_FOUND', `The page has no file ${show(name)}`);
}

export function addFileRoutes(app: FastifyInstance): void {
  app.get('/', async (_, reply) => {
    const html = await readFile(inPackage('#page/index.html'));
    return reply.type('text/html; charset=utf-8').header('content-security-policy', POLICY).send(html);
  });
  app.get<{ Params: { name: string } }>('/page/:name', async ({ params: { name } }, reply) => {
    const file = await readFile(locate(name));
    return reply.type(`text/${name.endsWith('.css') ? 'css' : 'javascript'}; charset=utf-8`).send(file);
  });
}
