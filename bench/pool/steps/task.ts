export default (payload: Uint8Array): Uint8Array => payload;
