import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { Grants, GrantTable } from '#lib/model/blocks/grants.js';
import { localBlocks } from './support/local.js';
import { noise } from './support/values.js';

const rows = (tokens) => noise(tokens * 64, 1);

describe('The table of grants', () => {
  it("never shows a slot's next grant under the id of an earlier one", () => {
    const table = new GrantTable(1);
    const reader = new Grants(table.memory);
    const first = table.issue();
    table.resize(first, 2 ** 40);
    assert.deepEqual([reader.bytesOf(first), table.totalBytes, table.size], [2 ** 40, 2 ** 40, 1]);
    table.revoke(first);
    const second = table.issue();
    assert.deepEqual([reader.bytesOf(first), reader.bytesOf(second), table.totalBytes], [undefined, 0, 0]);
  });
});

describe('Blocks with a table of grants', () => {
  const BUDGET_TOKENS = 1024;
  let blocks, table, tokenBytes;

  beforeEach(async () => {
    const tiny = await openCheckpoint('tiny');
    tokenBytes = kvBytes(tiny.config, 'f32');
    table = new GrantTable(4);
    blocks = await localBlocks(tiny, { end: 1, budgetBytes: BUDGET_TOKENS * tokenBytes, grants: table.memory });
  });
  afterEach(() => blocks.close());

  function grantOf(tokens) {
    const grant = table.issue();
    table.resize(grant, tokens * tokenBytes);
    return grant;
  }

  it('hold a session to its grant', () => {
    const [session, grant] = [blocks.open(0), grantOf(32)];
    blocks.run(session, { hidden: rows(32), grant });
    const next = { hidden: rows(1), position: 32, grant };
    assert.throws(() => blocks.run(session, next), { code: 'BUDGET_EXCEEDED' });
    table.resize(grant, 64 * tokenBytes);
    assert.equal(blocks.run(session, next).length, 64);
  });

  it("free a revoked grant's cache before its bytes are used again, though its session is not released yet", () => {
    const [preempted, old] = [blocks.open(0), grantOf(BUDGET_TOKENS)];
    blocks.run(preempted, { hidden: rows(BUDGET_TOKENS - 100), grant: old });
    const underWay = blocks.task(preempted, { hidden: rows(100), position: BUDGET_TOKENS - 100, grant: old });
    blocks.call(underWay);
    assert.equal(underWay.left, 36);

    table.revoke(old);
    blocks.run(blocks.open(0), { hidden: rows(BUDGET_TOKENS), grant: grantOf(BUDGET_TOKENS) });
    blocks.call(underWay);
    assert.equal(underWay.error.code, 'BUDGET_FULL');
    assert.throws(() => blocks.run(preempted, { hidden: rows(1), grant: old }), { code: 'BUDGET_FULL' });
    const { cells, resident, parkedBytes } = blocks.sessions.cache.gauges;
    assert.deepEqual({ cells, resident, parkedBytes }, { cells: BUDGET_TOKENS, resident: 1, parkedBytes: 0 });
    blocks.sessions.release(preempted);
    assert.equal(blocks.sessions.cache.gauges.resident, 1);
  });
});
