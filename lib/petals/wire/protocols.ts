/** A stream: one session, with a reply to each step. */
export const RPC_INFERENCE = 'TransformerConnectionHandler.rpc_inference';

/** Unary: a copy of a step, from the server before. Its reply goes to the session's client. */
export const RPC_PUSH = 'TransformerConnectionHandler.rpc_push';

/** Unary. Each has a streamed form too, with `_stream` after its name. */
export const RPC_FORWARD = 'TransformerConnectionHandler.rpc_forward';
export const RPC_BACKWARD = 'TransformerConnectionHandler.rpc_backward';
