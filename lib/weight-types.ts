// Outside model/, because the soak's options name them, and `sepal-pool` has the soak but no model.

/** What a safetensors checkpoint is converted to. Only `f32` is exact. */
export const WEIGHT_TYPES = ['f32', 'bf16', 'q8_0', 'q6_k', 'q5_k_m', 'q4_k_m', 'q4_0'] as const;

export type WeightType = (typeof WEIGHT_TYPES)[number];
