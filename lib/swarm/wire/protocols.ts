/** Unary: a node's announcement. The ID is Petals' own, so that one call tells both kinds of server apart. */
export const RPC_INFO = 'TransformerConnectionHandler.rpc_info';

/** One session of the ring, between a client and a node. */
export const RING_SESSION = '/sepal/ring/1.0.0';

/** One long-lived stream from a node to the next, with the steps of all sessions and an answer to each. */
export const RING_PUSH = '/sepal/ring-push/1.0.0';

/** Empty frames in both directions, twice a second. */
export const HEARTBEAT = '/sepal/heartbeat/1.0.0';

/** Unary. The reply is a msgpack map of who holds which memory. */
export const STATUS = '/sepal/status/1.0.0';
