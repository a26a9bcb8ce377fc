// The tensors that a configuration calls for, under their names in safetensors and in GGUF.
import type { RowOrder } from '../gguf/types.js';
import type { ExtraTensor, SafetensorsConfig } from '../types.js';

export interface Expected {
  readonly name: string;
  /** Rows first, as PyTorch gives it. */
  readonly shape: readonly number[];
  readonly ggufName: string;
  /** Where libllama wants other rows, or another order. */
  readonly rows?: RowOrder | undefined;
}

export const blockPrefix = (block: number): string => `model.layers.${block}.`;

const order = (period: number, length: number, pick: (row: number) => number): RowOrder => ({
  period,
  picks: Array.from({ length }, (_, row) => pick(row)),
});

export function blockLayout(config: SafetensorsConfig, block: number): Expected[] {
  const { hiddenSize: hidden, intermediateSize: inner, headSize, experts } = config;
  const [queries, keys] = [config.heads * headSize, config.kvHeads * headSize];
  const tensor = (name: string, ggufName: string, shape: number[], rows?: RowOrder): Expected => ({
    name: blockPrefix(block) + name,
    ggufName: `blk.${block}.${ggufName}`,
    shape,
    rows,
  });
  const optional = (role: ExtraTensor, expected: Expected): Expected[] =>
    config.extraTensors.includes(role) ? [expected] : [];
  const linear = (bias: ExtraTensor, name: string, ggufName: string, shape: number[], rows?: RowOrder): Expected[] => [
    tensor(`${name}.weight`, `${ggufName}.weight`, shape, rows),
    ...optional(bias, tensor(`${name}.bias`, `${ggufName}.bias`, [shape[0]!], rows)),
  ];
  // transformers rotates one value from each half of a head. So does libllama for Qwen3, and otherwise neighbours.
  const paired =
    config.architecture === 'qwen3' ? undefined : order(headSize, headSize, (i) => (i >> 1) + ((i & 1) * headSize) / 2);
  // Each expert's gate is stored above its up projection.
  const half = (ggufName: string, first: number): Expected => {
    const rows = order(2 * inner, inner, (row) => first + row);
    return tensor('block_sparse_moe.input_linear.weight', ggufName, [experts!.count, 2 * inner, hidden], rows);
  };
  const feedForward = experts
    ? [
        tensor('block_sparse_moe.router.layer.weight', 'ffn_gate_inp.weight', [experts.count, hidden]),
        half('ffn_gate_exps.weight', 0),
        half('ffn_up_exps.weight', inner),
        tensor('block_sparse_moe.output_linear.weight', 'ffn_down_exps.weight', [experts.count, hidden, inner]),
      ]
    : [
        ...linear('gateBias', 'mlp.gate_proj', 'ffn_gate', [inner, hidden]),
        ...linear('upBias', 'mlp.up_proj', 'ffn_up', [inner, hidden]),
        ...linear('downBias', 'mlp.down_proj', 'ffn_down', [hidden, inner]),
      ];
  return [
    tensor('input_layernorm.weight', 'attn_norm.weight', [hidden]),
    tensor('post_attention_layernorm.weight', 'ffn_norm.weight', [hidden]),
    ...linear('queryBias', 'self_attn.q_proj', 'attn_q', [queries, hidden], paired),
    ...linear('keyBias', 'self_attn.k_proj', 'attn_k', [keys, hidden], paired),
    ...linear('valueBias', 'self_attn.v_proj', 'attn_v', [keys, hidden]),
    ...linear('outputBias', 'self_attn.o_proj', 'attn_output', [hidden, queries]),
    ...optional('queryNorm', tensor('self_attn.q_norm.weight', 'attn_q_norm.weight', [headSize])),
    ...optional('keyNorm', tensor('self_attn.k_norm.weight', 'attn_k_norm.weight', [headSize])),
    ...feedForward,
  ];
}

/** The embeddings, the last norm and the output matrix. */
export function headLayout({
  vocabSize,
  hiddenSize,
  tiedEmbeddings,
}: SafetensorsConfig): [Expected, Expected, Expected] {
  const embeddings = {
    name: 'model.embed_tokens.weight',
    ggufName: 'token_embd.weight',
    shape: [vocabSize, hiddenSize],
  };
  return [
    embeddings,
    { name: 'model.norm.weight', ggufName: 'output_norm.weight', shape: [hiddenSize] },
    { ...embeddings, ...(!tiedEmbeddings && { name: 'lm_head.weight' }), ggufName: 'output.weight' },
  ];
}

export const elements = (shape: readonly number[]): number => shape.reduce((product, size) => product * size, 1);
