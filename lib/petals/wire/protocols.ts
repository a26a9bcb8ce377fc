/** Unary. Each has a streamed form too, with `_stream` after its name. */
export const RPC_FORWARD = 'TransformerConnectionHandler.rpc_forward';
export const RPC_BACKWARD = 'TransformerConnectionHandler.rpc_backward';
