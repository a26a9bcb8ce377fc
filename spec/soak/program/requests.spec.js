import assert from 'node:assert/strict';
import { withId } from '#lib/soak/load/program/requests.js';
import { settingsOf } from '#lib/soak/options.js';

const command = ['node', 'server.js'];
const urls = ['http://127.0.0.1:3000/'];
const requestsOf = (options) => settingsOf({ command, ...options }).requests.map((request) => withId(request, 7));

describe("a program's requests", () => {
  it('share the body, unless they are a GET or have their own', () => {
    const lines = ['http://h/a', ' get  http://h/b ', 'PUT http://h/c  own {id}'];
    assert.deepEqual(
      requestsOf({ urls: lines, body: 'a={id}' }).map(({ method, body, headers }) => [
        method,
        body,
        headers['content-type'],
      ]),
      [
        ['POST', 'a=7', 'application/x-www-form-urlencoded'],
        ['GET', null, undefined],
        ['PUT', 'own 7', 'text/plain'],
      ],
    );
  });

  it("move a URL's password to a header, and keep the user's content type", () => {
    const [request] = requestsOf({ urls: ['http://a:b%40@h:81/{id}'], body: '{}', headers: { 'Content-Type': 'x/y' } });
    assert.deepEqual([request.origin, request.path], ['http://h:81', '/7']);
    assert.deepEqual(request.headers, { 'content-type': 'x/y', authorization: `Basic ${btoa('a:b@')}` });
  });

  it('take a password with a bare percent sign', () => {
    assert.equal(requestsOf({ urls: ['http://a:100%@h/'] })[0].headers.authorization, `Basic ${btoa('a:100%')}`);
  });

  it('are refused, with the cause, if they make no sense', () => {
    const cases = [
      [{ urls }, /needs the command/],
      [{ command }, /needs load/],
      [{ command, urls: ['ws://h/'] }, /needs load/],
      [{ command, urls: ['localhost:3000'] }, /must be like http/],
      [{ command, urls: ['http://h/a b'] }, /%20/],
      [{ command, urls, method: 'GET', body: 'x' }, /No request would carry the body/],
      [{ command, urls, headers: { a: 'b\r\nc: d' } }, /Invalid character/],
      [{ command, urls, headers: { 'Content-Length': '1' } }, /cannot be set/],
      [{ command, urls, disconnects: 5 }, /a share/],
      [{ command, urls, chaos: true }, /chaos is for Sepal's pool/],
      [{ command, load: 'k6', rate: 5 }, /rate is for the load command/],
    ];
    for (const [options, message] of cases)
      assert.throws(() => settingsOf(options), { code: 'INVALID_ARGUMENT', message });
  });
});
