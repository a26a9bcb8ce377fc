import assert from 'node:assert/strict';
import { withoutSecrets } from '#lib/soak/report/secrets.js';

describe('a URL or command in a report', () => {
  it('loses what looks like a credential', () => {
    for (const [text, shown] of [
      ['GET http://h/a?api_key=abc&q={id}', 'GET http://h/a?api_key=…&q={id}'],
      ['--db=postgres://me:p@ss@h/db', '--db=postgres://…@h/db'],
      ["ab -H 'Authorization: Bearer abc' http://h/", "ab -H 'Authorization: …' http://h/"],
      ['autocannon -H "Cookie=a=1; b=2" http://h/', 'autocannon -H "Cookie=…" http://h/'],
      ['TOKEN=abc k6 run -e PASSWORD="a b" load.js', 'TOKEN=… k6 run -e PASSWORD=… load.js'],
    ]) {
      assert.equal(withoutSecrets(text), shown);
    }
  });

  it('keeps the rest', () => {
    const text = 'NODE_ENV=production autocannon -d 30 http://auth:3000/keys/@me?page=2';
    assert.equal(withoutSecrets(text), text);
  });
});
