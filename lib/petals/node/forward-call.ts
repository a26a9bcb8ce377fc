/** The metadata of a session that is an `rpc_forward` call. */
export interface ForwardCall {
  /** For the request's parts together. */
  readonly maxBytes: number;
  /** Of each reply. */
  readonly chunkBytes: number;
}
