import assert from 'node:assert/strict';
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { blockLayout, elements, headLayout } from '#lib/model/checkpoint/layout.js';
import { locateBlocks, locateHead } from '#lib/model/checkpoint/tensors.js';
import { fetchSpans } from '#lib/model/hub/spans.js';

export const fixture = (name) => fileURLToPath(new URL(`../fixtures/${name}`, import.meta.url));

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));

const count = (tensors) =>
  [...new Map(tensors.map((each) => [each.name, each])).values()].reduce((sum, { shape }) => sum + elements(shape), 0);

/** A stored tensor counts once, also where it is the source of two. */
export const parameters = (config) => config.blocks * count(blockLayout(config, 0)) + count(headLayout(config));

export function editJson(path, edit) {
  const json = readJson(path);
  edit(json);
  writeFileSync(path, JSON.stringify(json));
}

/** A validator for `assert.throws` and `assert.rejects`: the code, and words that the message must have. */
export const refusal =
  (code, ...words) =>
  (error) => {
    assert.equal(error.code, code, error.stack);
    for (const word of words) assert.ok(error.message.includes(word), `no "${word}" in: ${error.message}`);
    return true;
  };

const isSetting = (name) => /^(HF_|HUGGING_?FACE_|XDG_CACHE_HOME$|(HTTPS?|NO)_PROXY$)/i.test(name);

/** Gives each spec of a suite an empty folder, which also holds every cache. The hub is off until a spec sets one up. */
export function useScratch() {
  let saved;
  const scratch = {
    root: '',
    path: (...names) => join(scratch.root, ...names),
    copy(name, as = name) {
      cpSync(fixture(name), scratch.path(as), { recursive: true });
      return scratch.path(as);
    },
  };
  const clearSettings = () => {
    for (const name of Object.keys(process.env).filter(isSetting)) delete process.env[name];
  };
  beforeEach(() => {
    saved = Object.fromEntries(Object.entries(process.env).filter(([name]) => isSetting(name)));
    clearSettings();
    scratch.root = mkdtempSync(join(tmpdir(), 'sepal-spec-'));
    Object.assign(process.env, { XDG_CACHE_HOME: scratch.path('cache'), HF_HUB_OFFLINE: '1' });
  });
  afterEach(() => {
    clearSettings();
    Object.assign(process.env, saved);
    rmSync(scratch.root, { recursive: true });
  });
  return scratch;
}

/** Fetches tensors as a load does, and gives where each is on disk, by its name in GGUF. */
async function fetchTensors(checkpoint, found, options) {
  const places = await fetchSpans(checkpoint, [...found.values()], options);
  return Object.fromEntries([...found].map(([name, stored], i) => [name, { ...stored, ...places[i] }]));
}

export const fetchBlocks = async (checkpoint, { start, end }, options = {}) =>
  fetchTensors(checkpoint, await locateBlocks(checkpoint, start, end, options), options);

export const fetchHead = async (checkpoint) => fetchTensors(checkpoint, await locateHead(checkpoint, {}));
