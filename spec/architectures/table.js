// The table in docs/architectures.md, from the comparison's results.
import { RULES } from '#lib/model/gguf/rules.js';

const REAL_WEIGHTS = new Set(['llama', 'granitemoe']);
const TABLE = /(?<=<!-- Written by the check -->\n\n)(\|.*\n)*/;

const ANYWHERE = 'At any block';
const BY_LIST = "By the file's list of blocks";
const WHOLE = 'Whole only';

function whereCut({ model: { architecture, keys }, cuts, refusedSizes }) {
  if (cuts.length === 2) return WHOLE;
  if (cuts.length > cuts.at(-1)) {
    return refusedSizes.length > 0 ? `${ANYWHERE}, but no range of ${refusedSizes.join(' or ')} blocks` : ANYWHERE;
  }
  const { kinds, starts } = RULES.get(architecture);
  return typeof keys[kinds ?? starts] === 'function' ? BY_LIST : `Every ${cuts[1]} blocks`;
}

const rank = (where) => (where === WHOLE ? 'Z' : where === BY_LIST ? 'Y' : where);

/** An architecture is in the row of its first model, and each variant that differs in another. */
export function withTable(page, results) {
  const rows = new Map();
  const usual = new Map();
  for (const result of results) {
    const { architecture, name } = result.model;
    const where = whereCut(result);
    const isFirst = !usual.has(architecture);
    if (isFirst) usual.set(architecture, where);
    else if (usual.get(architecture) === where) continue;
    const variant = isFirst ? '' : ` (${name.slice(architecture.length + 1)})`;
    const key = `${where} | ${REAL_WEIGHTS.has(architecture) ? 'real weights' : 'seeded only'}`;
    const row = rows.get(key) ?? rows.set(key, { order: rank(where) + key, names: [] }).get(key);
    row.names.push(`\`${architecture}\`${variant}`);
  }
  const lines = [...rows]
    .sort(([, a], [, b]) => (a.order < b.order ? -1 : 1))
    .map(([key, { names }]) => `| ${names.sort().join(', ')} | ${key} |\n`);
  return page.replace(TABLE, `| Architecture | Where it may be cut | Has run on |\n|---|---|---|\n${lines.join('')}`);
}
