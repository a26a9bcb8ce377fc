import type { BlockTensors, HeadTensors, ModelConfig } from '../types.js';

/** A tensor that the configuration calls for. */
export interface Expected<Role extends string = string> {
  readonly role: Role;
  readonly name: string;
  readonly shape: readonly number[];
}

export const blockPrefix = (block: number): string => `model.layers.${block}.`;

export function blockLayout(config: ModelConfig, block: number): Expected<keyof BlockTensors>[] {
  const { hiddenSize: hidden, intermediateSize: inner, headSize } = config;
  const queries = config.heads * headSize;
  const keys = config.kvHeads * headSize;
  const matrices = [
    ['query', 'self_attn.q_proj', queries, hidden],
    ['key', 'self_attn.k_proj', keys, hidden],
    ['value', 'self_attn.v_proj', keys, hidden],
    ['output', 'self_attn.o_proj', hidden, queries],
    ['gate', 'mlp.gate_proj', inner, hidden],
    ['up', 'mlp.up_proj', inner, hidden],
    ['down', 'mlp.down_proj', hidden, inner],
  ] as const;
  const tensor = (role: keyof BlockTensors, name: string, ...shape: number[]): Expected<keyof BlockTensors> => ({
    role,
    name: blockPrefix(block) + name,
    shape,
  });
  const optional = [
    ...matrices.map(([role, name, rows]) => tensor(`${role}Bias`, `${name}.bias`, rows)),
    tensor('queryNorm', 'self_attn.q_norm.weight', headSize),
    tensor('keyNorm', 'self_attn.k_norm.weight', headSize),
  ];
  return [
    tensor('attentionNorm', 'input_layernorm.weight', hidden),
    tensor('mlpNorm', 'post_attention_layernorm.weight', hidden),
    ...matrices.map(([role, name, rows, columns]) => tensor(role, `${name}.weight`, rows, columns)),
    ...optional.filter(({ role }) => config.extraTensors.includes(role)),
  ];
}

/** Has no `output` where the embeddings are tied. */
export function headLayout({ vocabSize, hiddenSize, tiedEmbeddings }: ModelConfig): Expected<keyof HeadTensors>[] {
  const shape = [vocabSize, hiddenSize];
  return [
    { role: 'embeddings', name: 'model.embed_tokens.weight', shape },
    { role: 'norm', name: 'model.norm.weight', shape: [hiddenSize] },
    ...(tiedEmbeddings ? [] : [{ role: 'output', name: 'lm_head.weight', shape } as const]),
  ];
}

export const elements = (shape: readonly number[]): number => shape.reduce((product, size) => product * size, 1);
