import { messageOf } from '../../errors.js';
import type { Packed, PackedError } from '../../threads/clone.js';
import { serialize } from './protocol.js';

function checked(value: unknown): unknown {
  try {
    serialize(value);
    return value;
  } catch (error) {
    return `An ${typeof value} (not sent: ${messageOf(error)})`;
  }
}

const checkedThrown = (thrown: Packed): Packed =>
  'value' in thrown ? { value: checked(thrown.value) } : forParent(thrown);

/** Replaces what can cross threads but not processes, such as a Blob. It would cost the whole answer. */
export const forParent = (error: PackedError): PackedError => ({
  ...error,
  fields: error.fields.map(([key, value]) => [key, checked(value)]),
  cause: error.cause && checkedThrown(error.cause),
  errors: error.errors?.map(checkedThrown),
});
