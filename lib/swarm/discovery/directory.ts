import type { Member } from '../announcement.js';

/** A node that others know of, and that this peer cannot use. */
export interface UnusableNode {
  readonly peerId: string;
  readonly addresses: readonly string[];
  readonly reason: string;
  /** It has been named lately, and has neither answered nor refused so far. */
  readonly mayAnswer?: boolean;
  /** Its last announcement, until that expires. */
  readonly last?: Member | undefined;
}

/** A node or a relay, for those who would reach it later or tell others of it. */
export interface KnownPeer {
  readonly peerId: string;
  /** Each ends in the peer ID. The likeliest comes first. */
  readonly addresses: readonly string[];
  /** It has no model. */
  readonly isRelay: boolean;
  /** This peer's connection to it shows that it is at the first address. Otherwise it may be behind a router. */
  readonly dialable: boolean;
}

/** How placement and routing learn who serves what. */
export interface Directory {
  /** The other nodes of this model whose announcements have not expired. */
  members(): Member[];
  unusableNodes(): UnusableNode[];
  /**
   * Redials, looks the swarm up and asks every node again. What it finds was said after the call began. It rejects
   * only with a mismatch of version or model at an address that the user gave, which no retry can cure.
   */
  refresh(): Promise<void>;
  /** Calls back after each change to `members`. Returns the function that stops. */
  watch(callback: () => void): () => void;
}
