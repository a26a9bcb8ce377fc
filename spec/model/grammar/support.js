import Ajv from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { compileGrammar } from 'sepal/model';
import { Constraint } from '#lib/model/grammar/match/constraint.js';

export const END = 256;

/** One token for each byte, the end of text, and then `more`. An empty one is special. */
export function vocabularyOf(more = []) {
  const texts = [...Array.from({ length: 256 }, (_, byte) => [byte]), '', ...more].map((text) => Buffer.from(text));
  const offsets = new Uint32Array(texts.length + 1);
  texts.forEach(({ length }, id) => (offsets[id + 1] = offsets[id] + length));
  return { bytes: Buffer.concat(texts), offsets, texts };
}

const BYTES = vocabularyOf();

export const ofSchema = (json, strict = true) => compileGrammar({ json, label: 'The schema', strict });

export function accepts(grammar, text) {
  return new Constraint(grammar, BYTES, [END]).after([...Buffer.from(text), END]) !== undefined;
}

export function allowedIds(constraint, size) {
  const logits = new Float32Array(size);
  constraint.mask(constraint.position, logits, Infinity);
  return [...logits.keys()].filter((id) => logits[id] === 0);
}

const CLOSERS = [END, ...Buffer.from('"]},@.\\')];

/** A random text of the grammar, or undefined if it gets too long. It throws at a dead end, and for bad UTF-8. */
export function walk(grammar, random) {
  const constraint = new Constraint(grammar, BYTES, [END]);
  const pick = (list) => list[Math.floor(random() * list.length)];
  const bytes = [];
  while (bytes.length < 1000) {
    const allowed = allowedIds(constraint, END + 1);
    if (allowed.length === 0) throw new Error(`Nothing can follow ${Buffer.from(bytes).toString()}`);
    const closers = allowed.filter((id) => CLOSERS.includes(id));
    const id = pick(closers.length > 0 && random() < 0.2 + bytes.length / 500 ? closers : allowed);
    if (id === END) return new TextDecoder('utf-8', { fatal: true }).decode(Uint8Array.from(bytes));
    bytes.push(id);
    constraint.accept([id]);
  }
  return undefined;
}

const ajv = new Ajv({ strict: false, logger: false, multipleOfPrecision: 9, validateSchema: false });
addFormats(ajv);

export const validatorOf = (schema) => ajv.compile(schema);
