export default (payload: unknown): unknown => payload;
