// The reference: a GGUF file run whole by libllama, on the CPU.
import { c, modelParams, quietly, readFloats, TYPES } from './native.js';

function withModel(path, params, work) {
  return quietly((need) => {
    const model = need(c.llama_model_load_from_file(path, modelParams(params)), `${path} does not load`);
    try {
      return work(model, need);
    } finally {
      c.llama_model_free(model);
    }
  });
}

/** Calls `work(decode)` on a new context. `decode(tokens)` continues one sequence and gives each token's logits. */
function withSequence(path, options, work) {
  const { context = 512, microBatch = 512, cache = 'f32', repack = true, flash = false, lastOnly = false } = options;
  return withModel(path, { use_extra_bufts: repack }, (model, need) => {
    const vocabulary = c.llama_vocab_n_tokens(c.llama_model_get_vocab(model));
    const params = {
      ...c.llama_context_default_params(),
      n_ctx: context,
      n_batch: context,
      n_ubatch: microBatch,
      n_threads: 1,
      n_threads_batch: 1,
      flash_attn_type: flash ? -1 : 0,
      type_k: TYPES[cache],
      type_v: TYPES[cache],
    };
    const handle = need(c.llama_init_from_model(model, params), `${path} gets no context`);
    try {
      return work((tokens) => {
        const batch = { n_tokens: tokens.length, embd: null, pos: null, n_seq_id: null, seq_id: null };
        const logits = new Int8Array(tokens.length).fill(1, lastOnly ? -1 : 0);
        const status = c.llama_decode(handle, { ...batch, token: Int32Array.from(tokens), logits });
        need(status === 0, `${path} fails to decode, with status ${status}`);
        return Array.from(logits, (wanted, index) =>
          wanted ? readFloats(c.llama_get_logits_ith(handle, index), vocabulary) : undefined,
        );
      });
    } finally {
      c.llama_free(handle);
    }
  });
}

/**
 * The logits after each token, as one Float32Array for each. The tokens go in by the sizes in `chunks`, whose last
 * repeats: `[40, 1]` is a prompt of 40 and then single steps. Other options: `context`, `microBatch`, `cache` (the
 * KV cache's type), `repack` (whether quantised weights may be rearranged for the CPU, as they are by default),
 * `flash` (flash attention where libllama would choose it) and `lastOnly` (logits only at the end of each chunk).
 */
export function wholeLogits(path, tokens, { chunks = [tokens.length], ...options } = {}) {
  return withSequence(path, options, (decode) => {
    const rows = [];
    for (let step = 0; rows.length < tokens.length; step++) {
      const size = chunks[step] ?? chunks.at(-1);
      rows.push(...decode(tokens.slice(rows.length, rows.length + size)));
    }
    return rows;
  });
}

/** The `count` likeliest tokens after `prompt`, one after another. An end token does not stop it. */
export function wholeGreedy(path, prompt, count, options = {}) {
  return withSequence(path, options, (decode) => {
    const tokens = [];
    while (tokens.length < count) {
      const row = decode(tokens.length > 0 ? tokens.slice(-1) : prompt).at(-1);
      tokens.push(row.reduce((best, value, id) => (value > row[best] ? id : best), 0));
    }
    return tokens;
  });
}

/** libllama's token ids for a text, or a list of them for a list of texts, which loads the vocabulary once. */
export function wholeTokenize(path, texts, { addSpecial = false, parseSpecial = true } = {}) {
  return withModel(path, { vocab_only: true }, (model, need) => {
    const vocabulary = c.llama_model_get_vocab(model);
    const tokenize = (text) => {
      const bytes = Buffer.from(`${text}\0`);
      const run = (ids) =>
        c.llama_tokenize(vocabulary, bytes, bytes.length - 1, ids, ids.length, addSpecial, parseSpecial);
      const ids = new Int32Array(Math.abs(run(new Int32Array(0))));
      need(run(ids) === ids.length, `${path} cannot tokenize`);
      return [...ids];
    };
    return Array.isArray(texts) ? texts.map(tokenize) : tokenize(texts);
  });
}
