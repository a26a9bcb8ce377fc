// The page behind a proxy, which passes all to a gateway but the questions. The specs answer those.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, request as forward } from 'node:http';
import { json } from 'node:stream/consumers';
import { until } from '../../support/until.js';
import { Swarm } from '../../swarm/support.js';
import { Gateways } from '../support.js';
import { startBrowser } from './chromium.js';

const USAGE = { prompt_tokens: 9, completion_tokens: 21, prompt_tokens_details: { cached_tokens: 4 } };

class Question {
  constructor({ messages }, response) {
    this.messages = messages.map(({ role, content }) => `${role}: ${content}`);
    this.response = response;
  }

  send(event) {
    this.response.write(`data: ${JSON.stringify({ id: 'chatcmpl-1', ...event })}\n\n`);
  }

  say(content, field = 'content') {
    this.send({ choices: [{ delta: { [field]: content } }] });
  }

  end(content, reason = 'stop') {
    this.send({ choices: [{ delta: { content }, finish_reason: reason }] });
    this.send({ choices: [], usage: USAGE });
    this.response.end('data: [DONE]\n\n');
  }

  refuse(status, code, message) {
    this.response.writeHead(status).end(JSON.stringify({ error: { code, message } }));
  }
}

describe("the page's chat", () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  const questions = [];
  const strayPaths = [];
  let browser, page, client, proxy, url;

  before(async () => (browser = await startBrowser()));
  after(() => browser.close());
  beforeEach(async () => {
    await swarm.node('0:6', { handlers: 1 });
    const api = await gateways.start((client = await swarm.client()));
    proxy = createServer(async (request, response) => {
      const { method, headers } = request;
      const [, path] = /^\/sepal(\/.*)/.exec(request.url) ?? [];
      if (path === '/v1/chat/completions') return questions.push(new Question(await json(request), response));
      if (!path) return response.end(String(strayPaths.push(request.url)));
      const passed = forward(api.url + path, { method, headers, agent: false }, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      );
      request.pipe(passed.on('error', () => response.destroy()));
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    url = `http://127.0.0.1:${proxy.address().port}`;
    page = await browser.open(`${url}/sepal/`);
    await page.shows('#state', /^All blocks served$/);
  });
  afterEach(async () => {
    await page.close();
    proxy.closeAllConnections();
    await once(proxy.close(), 'close');
    await gateways.close();
    await swarm.close();
  });

  const nextQuestion = () => until(() => questions.shift(), 'a question');
  const ask = (text) => page.enter(text).then(nextQuestion);
  const ended = () => until(() => page.run(`!document.getElementById('send').disabled`), 'the end of the answer');
  const focused = () => page.run('document.activeElement.id');

  it('renders Markdown', async () => {
    const source = [
      '## Tides &amp; waves',
      '**Bold**, *slanted*, `a<b` and [a link](https://sea.test/a).',
      '3. three\n4. four\n   - nested',
      '> quoted',
      '```js\nif (a < b) go();\n```',
      '| Sea | km |\n|---|--:|\n| Red | 3 |',
    ];
    (await ask('Hi')).end(source.join('\n\n'));
    await ended();
    const shown = await page.each(
      '.assistant :is(h2, strong, em, code, a, ol ul li, blockquote, pre, td)',
      'it.textContent',
    );
    assert.deepEqual(shown, [
      'Tides & waves',
      'Bold',
      'slanted',
      'a<b',
      'a link',
      'nested',
      'quoted',
      'if (a < b) go();\n',
      'Red',
      '3',
    ]);
    assert.deepEqual(await page.each('.assistant a', '[it.href, it.rel]'), [
      ['https://sea.test/a', 'noopener noreferrer'],
    ]);
    assert.deepEqual(await page.each('.assistant ol', 'it.start'), [3]);
    assert.deepEqual(await page.each('.assistant td', 'getComputedStyle(it).textAlign'), ['left', 'right']);
  });

  it("keeps a model's HTML as text, loads no image, and links only to the web and to mail", async () => {
    const html = `<img src="${url}/tag.png" onerror="window.ran = true"><script>window.ran = true</script>`;
    const links = ['javascript:window.ran=true', 'JaVa&#x53;cript:0', 'data:text/html,a', '/metrics', '//sea.test'];
    const parts = [html, `![a map](${url}/map.png)`, ...links.map((link) => `[link](${link})`), '<mailto:a@sea.test>'];
    (await ask('Hi')).end([...parts, '>'.repeat(20_000), '['.repeat(20_000)].join('\n\n'));
    await ended();
    assert.equal((await page.texts('.assistant p'))[0], html);
    assert.deepEqual(await page.each('.assistant a', 'it.href'), [`${url}/map.png`, 'mailto:a@sea.test']);
    assert.deepEqual(
      [await page.texts('#messages :is(img, script)'), await page.run('window.ran'), strayPaths],
      [[], undefined, []],
    );
    await assert.rejects(page.run(`document.body.innerHTML = '<b>'`), /TrustedHTML/);
  });

  it('folds thoughts, leaves them open once opened, and does not send them back', async () => {
    const question = await ask('Hi');
    question.say('First *this*', 'reasoning_content');
    await page.shows('.thoughts', /^ThinkingFirst this$/);
    assert.deepEqual(await page.each('.thoughts em', 'it.checkVisibility()'), [false]);
    await page.click('summary');
    question.end('Hello');
    await page.shows('.figures', /^21 tokens · .*4 of 9 prompt tokens reused$/);
    assert.deepEqual(await page.each('.thoughts em', 'it.checkVisibility()'), [true]);
    await ended();
    await page.click('#prompt');
    assert.deepEqual((await ask('More')).messages, ['user: Hi', 'assistant: Hello', 'user: More']);
  });

  it('shows its place in the queue, and says why an answer was cut off', async () => {
    const full = await ask('One');
    full.response.write(': queued, place 3\n\n');
    await page.shows('.progress', /^Queued, place 3$/);
    full.end('Long', 'length');
    await page.shows('.ending', /^Cut off\. The chat has filled the context.* Start a new chat\.$/);
    const broken = await ask('Two');
    broken.say('Half');
    broken.send({ error: { code: 'gateway_closed', message: 'It stopped' } });
    await page.shows('.ending', /\nCut off\. It stopped\. Send it again when the gateway is back\.$/);
    const short = await ask('Three');
    short.say('Half');
    short.response.end();
    await page.shows('.ending', /\nCut off\. The connection to the gateway was lost\./);
  });

  it('sends a failed question again, takes it back to edit, or sends it with the next', async () => {
    (await ask('One')).refuse(429, 'queue_full', 'The queue is full');
    await page.shows('.ending', /^Not answered\. The queue is full\. The gateway is busy\. Wait a moment/);
    await page.click('[data-action=again]');
    const again = await nextQuestion();
    assert.deepEqual([again.messages, await focused()], [['user: One'], 'prompt']);
    again.response.writeHead(502).end('<h1>Bad gateway</h1>');
    await page.shows('.ending', /^Not answered\. A proxy answered with status 502\. Check/);
    await page.click('[data-action=edit]');
    assert.deepEqual(await page.texts('.turn'), []);
    (await ask(' more')).refuse(400, 'context_length_exceeded', 'It is too long.');
    await page.shows('.ending', /^Not answered\. It is too long\. Shorten the question/);
    assert.deepEqual((await ask('Two')).messages, ['user: One more\n\nTwo']);
  });

  it('keeps the chat and the box through a reload, also in mid-answer, until a new chat', async () => {
    (await ask('One')).end('**First**');
    await ended();
    (await ask('Two')).say('Half');
    await page.shows('.assistant', /Half/);
    await page.type('Thr');
    await page.reload();
    await page.shows('.user, .assistant, .ending', /^One\nFirst\nTwo\nHalf\nCut off\. The page was left/);
    await page.click('#prompt');
    const third = await ask('ee');
    assert.deepEqual(third.messages, [
      'user: One',
      'assistant: **First**',
      'user: Two',
      'assistant: Half',
      'user: Three',
    ]);
    third.end('Third');
    await ended();
    await page.click('#clear');
    assert.equal(await focused(), 'prompt');
    await page.reload();
    await page.shows('#state', /^All blocks served$/);
    assert.deepEqual(await page.texts('.turn'), []);
  });

  it('says so when the browser has no room for the chat', async () => {
    await page.run(
      `for (let size = 2 ** 23; size > 1; size /= 2) try { sessionStorage[size] = 'x'.repeat(size) } catch {}`,
    );
    (await ask('Hi')).end('Hello');
    await page.shows('#storage, .assistant', /^Hello\nThe browser cannot store this chat/);
  });

  it('returns the focus to the box after Send and Stop', async () => {
    await page.type('Hi');
    await page.click('#send');
    (await nextQuestion()).say('Hello');
    await page.shows('.assistant', /Hello/);
    assert.equal(await focused(), 'prompt');
    await page.click('#stop');
    await ended();
    assert.equal(await focused(), 'prompt');
  });

  it('follows an answer, but leaves a reader who scrolled up, and what is selected', async () => {
    const scroll = async () => (await page.each('#messages', '[it.scrollTop, it.scrollHeight - it.clientHeight]'))[0];
    const select = (selector) =>
      page.each(selector, 'getSelection().setBaseAndExtent(it.firstChild, 0, it.firstChild, 2)');
    const question = await ask('Hi');
    question.say(`${'A line.\n\n'.repeat(60)}The end`);
    await page.shows('.assistant', /The end$/);
    await page.resize(1100, 500);
    question.say('\n\nThe last');
    await page.shows('.assistant', /The last$/);
    const [top, end] = await scroll();
    assert.ok(top > 0 && Math.abs(top - end) <= 1);

    await select('.assistant p:last-child');
    question.say(` goes *on*.${'\n\nMore.'.repeat(20)}`);
    await page.shows('.assistant', /More\.$/);
    assert.deepEqual([(await scroll())[0], await page.run('String(getSelection())')], [top, 'Th']);

    await page.run('getSelection().empty()');
    await page.each('#messages', 'it.scrollTop = 100');
    question.end('\n\nAnd more.');
    await ended();
    assert.equal((await scroll())[0], 100);

    await select('#nodes small');
    const held = client.generate('Hi')[Symbol.asyncIterator]();
    await held.next();
    await page.shows('#nodes small', /^sessions 1/);
    await held.return();
    assert.equal(await page.run('String(getSelection())'), 'se');
  });

  it('fits a narrow screen, whatever the answer', async () => {
    await page.resize(360, 700);
    const long = 'w'.repeat(300);
    (await ask(long)).end(`${long}\n\n\`\`\`\n${long}\n\`\`\`\n\n| ${long} |\n|---|`);
    await ended();
    assert.deepEqual(await page.each('html, section, #messages', 'it.scrollWidth - it.clientWidth'), [0, 0, 0, 0]);
  });

  it('works with an API key as the password', async () => {
    const keyed = await gateways.start(client, { apiKeys: ['secret'] });
    await page.close();
    page = await browser.open(keyed.url.replace('//', '//anyone:secret@'));
    await page.shows('#state', /^All blocks served$/);
    await page.enter('Hi');
    await page.shows('.assistant', /[^]{3}/);
  });
});
