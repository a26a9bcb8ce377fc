// The page is made of strings, so that the compiler alone ships it. Nothing is ever put into them.
import { createHash } from 'node:crypto';
import { SCRIPT } from './script.js';
import { STYLE } from './style.js';

export const PAGE = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sepal</title>
<link rel="icon" href="data:,">
<style>${STYLE}</style>
<header><h1>Sepal</h1><span id="model"></span><span id="state" role="status">Connecting</span></header>
<main>
  <section id="chat" aria-label="Chat">
    <div id="messages" role="log"></div>
    <form id="form">
      <textarea id="prompt" rows="2" aria-label="Message" placeholder="Ask something" autofocus></textarea>
      <button id="send">Send</button>
      <button id="stop" type="button" disabled>Stop</button>
      <button id="clear" type="button">New chat</button>
    </form>
  </section>
  <section id="swarm" aria-label="Swarm">
    <dl id="totals"></dl>
    <h2>Blocks and nodes</h2>
    <div id="coverage" class="blocks"></div>
    <ul id="nodes"></ul>
    <p id="route"></p>
  </section>
</main>
<script type="module">${SCRIPT}</script>
</html>
`;

const allow = (source: string): string => `'sha256-${createHash('sha256').update(source).digest('base64')}'`;

export const PAGE_HEADERS = {
  'content-type': 'text/html; charset=utf-8',
  'content-security-policy': [
    "default-src 'none'",
    `script-src ${allow(SCRIPT)}`,
    `style-src ${allow(STYLE)}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ].join('; '),
};
