/** A checked copy of a value, which nobody else holds, and about how many bytes that is. */
export interface Parcel {
  readonly value: unknown;
  readonly byteLength: number;
}

/** What a message carries. A view is copied when it is sent. An ArrayBuffer or a parcel is given away. */
export type Payload = Uint8Array | ArrayBuffer | Parcel;

/** A payload as it is read. */
export type Content = Uint8Array | Parcel;

/** For a payload that must wait: its sender may reuse a view's buffer. */
export const owned = (payload: Payload): ArrayBuffer | Parcel =>
  ArrayBuffer.isView(payload) ? new Uint8Array(payload).buffer : payload;

/** The payload as it would arrive on another thread. */
export const contentOf = (payload: Payload): Content =>
  ArrayBuffer.isView(payload) || payload instanceof ArrayBuffer ? new Uint8Array(payload as Uint8Array) : payload;

export const copyOf = (content: Content): Content =>
  ArrayBuffer.isView(content) ? new Uint8Array(content) : structuredClone(content);
