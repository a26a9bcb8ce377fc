import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { messageOf, SepalError } from '../../errors.js';
import { coalesce } from '../discovery/coalesce.js';
import type { Network, NetworkOptions } from '../discovery/network.js';
import type { Logger } from '../log.js';
import { parseAddress, withoutPeerId } from '../net/addresses.js';
import { listenAddresses } from '../net/host.js';
import { everyInterface, isOwnAddress, isPrivate } from './addresses.js';
import { invitationOf, knownAddresses } from './invite.js';
import { lock } from './lock.js';
import { modelAmong, type SharedModel } from './model.js';
import { takeFreePort } from './port.js';
import {
  deleteRecord,
  hasListened,
  keptMembers,
  makeFolder,
  MAX_KEPT_MEMBERS,
  MAX_KEPT_PEERS,
  memberFolder,
  type MemberRecord,
  readRecord,
  stateError,
  writeRecord,
} from './state.js';
import { encodeToken } from './token.js';

export interface MembershipOptions {
  /** The folder of all that this machine keeps. */
  readonly state: string;
  readonly key: Uint8Array;
  readonly role: MemberRecord['role'];
  readonly share: boolean;
  readonly model?: SharedModel | undefined;
  readonly copy?: string | undefined;
  /** A token's. */
  readonly addresses: readonly string[];
  /** Without any, it listens on every interface. */
  readonly listen?: readonly string[] | undefined;
  /** One without a port gets the port that the member listens on. */
  readonly announce?: readonly string[] | undefined;
  readonly logger: Logger;
}

interface Place {
  readonly folder: string;
  readonly kept: MemberRecord | undefined;
  readonly unlock: () => Promise<void>;
}

/** The first of the swarm's folders that is not in use. A relay and a node keep to their own, and so to their ports. */
async function takePlace({ state, key, role }: MembershipOptions): Promise<Place> {
  const count = (await keptMembers(state)).length;
  for (let number = 1; ; number++) {
    const folder = await memberFolder(state, key, number);
    const kept = await readRecord(folder);
    if (kept && kept.role !== role) continue;
    if (!kept && count >= MAX_KEPT_MEMBERS) {
      throw new SepalError('INVALID_ARGUMENT', `${state} has ${count} members. Remove some with \`sepal leave\``);
    }
    const unlock = await makeFolder(folder)
      .then(() => lock(folder))
      .catch((error: unknown) => Promise.reject(stateError(state, error)));
    if (unlock) return { folder, kept, unlock };
  }
}

const portOf = (address: string | undefined): number => Number(/(?:[^:]:|\/tcp\/)(\d+)\/?$/.exec(address ?? '')?.[1]);

/** `text` is `--announce`'s. */
export function withPort(text: string, port: number): string {
  const host = text.trim();
  if (/^([\w.-]+|\[.*\])$/.test(host)) return `${host}:${port}`;
  return /^[\da-f]*:[\da-f]*:[\da-f:]*$/i.test(host) ? `[${host}]:${port}` : host;
}

const newestFirst = (now: readonly string[], before: readonly string[]): string[] =>
  [...new Set([...now, ...before])].slice(0, MAX_KEPT_PEERS);

/** A running member's part of what the machine keeps. It owns its folder until `close()`. */
export class Membership {
  readonly #options: MembershipOptions;
  readonly #place: Place;
  #record: MemberRecord;
  #listen: readonly string[] = [];
  #siblings: MemberRecord[] = [];
  #unwatch: (() => void) | undefined;
  #saved: Promise<void> = Promise.resolve();

  static async open(options: MembershipOptions): Promise<Membership> {
    const membership = new Membership(options, await takePlace(options));
    try {
      await membership.#prepare();
      return membership;
    } catch (error) {
      await membership.close();
      throw error;
    }
  }

  private constructor(options: MembershipOptions, place: Place) {
    const { key, role, share, model, copy, addresses } = options;
    const { kept } = place;
    this.#options = options;
    this.#place = place;
    this.#record = {
      ...{ model, copy, listen: [], announce: [] },
      // A model that the swarm refuses must not replace the kept one, so that waits for `follow`.
      ...kept,
      key: Buffer.from(key).toString('hex'),
      role,
      shared: share || (kept?.shared ?? false),
      peers: newestFirst(addresses, kept?.peers ?? []),
    };
  }

  /** For the node or the relay. */
  get network(): NetworkOptions {
    const { peers, announce } = this.#record;
    const known = [...new Set([...peers, ...knownAddresses(this.#siblings)])].slice(0, 2 * MAX_KEPT_PEERS);
    const remembered = this.#withoutOwn(known);
    // A newcomer that reaches nobody would download blocks that others have, and run as a swarm of one.
    const needsPeer = remembered.length > 0 && ![this.#record, ...this.#siblings].some(hasListened);
    return { identity: join(this.#place.folder, 'identity'), listen: this.#listen, announce, remembered, needsPeer };
  }

  get token(): string {
    return encodeToken(invitationOf([this.#record]));
  }

  /** Keeps the member's addresses and its peers' from now on. Resolves when the first of that is written. */
  follow(network: Network): Promise<void> {
    const { role, model, copy } = this.#options;
    const listen = this.#listen.every(portOf) ? [...this.#listen] : listenAddresses(network.host).map(withoutPeerId);
    this.#record = { ...this.#record, listen, ...(model && { model, copy }) };
    const update = (): void => {
      // In the order that a newcomer is likeliest to reach them, which a token keeps.
      const seen = network
        .peers()
        .flatMap(({ addresses: [address], dialable }) =>
          address && (dialable || !isPrivate(address)) ? withoutPeerId(address) : [],
        );
      const before = this.#record;
      this.#record = {
        ...before,
        peers: this.#withoutOwn(newestFirst(seen, before.peers)),
        model: (role === 'relay' && modelAmong(network.directory.members())) || before.model,
      };
      if (JSON.stringify(this.#record) !== JSON.stringify(before)) this.#saved = this.#save();
    };
    this.#unwatch = network.watchPeers(update);
    update();
    return (this.#saved = this.#save());
  }

  /** After a failed start. A member that has never been in its swarm leaves no key or model behind. */
  async discardIfNew(): Promise<void> {
    if (!hasListened(this.#record)) await deleteRecord(this.#place.folder);
  }

  async close(): Promise<void> {
    this.#unwatch?.();
    await this.#saved;
    await this.#place.unlock();
  }

  /** A full disk is no reason to stop a member that runs. */
  readonly #save = coalesce(() =>
    writeRecord(this.#place.folder, this.#record).catch((error: unknown) =>
      this.#options.logger.warn({}, `Cannot remember the swarm's members: ${messageOf(error)}`),
    ),
  );

  #withoutOwn(addresses: readonly string[]): string[] {
    const own = [...this.#listen, ...this.#record.announce];
    const interfaces = networkInterfaces();
    return addresses.filter((address) => !isOwnAddress(address, own, interfaces));
  }

  async #prepare(): Promise<void> {
    const { state, key, listen = [], announce = [], logger } = this.#options;
    const { folder, kept } = this.#place;
    const write = (): Promise<void> =>
      writeRecord(folder, this.#record).catch((error: unknown) => Promise.reject(stateError(state, error)));
    const others = async (of?: Uint8Array): Promise<MemberRecord[]> =>
      (await keptMembers(state, of)).filter((member) => member.folder !== folder);

    this.#listen = listen.map((text) => parseAddress(text, 'listen').toString());
    // Behind a router that forwards every port, as a rented server's does, the announced port is the one to listen on.
    let port = listen.length > 0 ? portOf(this.#listen[0]) : portOf(withPort(announce[0] ?? '', 0));
    if (listen.length === 0 && !port) {
      port = await takeFreePort(kept?.port, async (free) => {
        if (free !== kept?.port && (await others()).some((member) => member.port === free)) return false;
        this.#record.port ??= free;
        await write();
        return true;
      });
      if (port !== this.#record.port) {
        const effect = "Earlier tokens reach this member only through the swarm's others";
        logger.warn({}, `Port ${this.#record.port} is in use, so this run listens on ${port}. ${effect}`);
      }
    }
    if (listen.length === 0) this.#listen = everyInterface(networkInterfaces(), port);
    this.#record.announce = announce.map((text) => parseAddress(withPort(text, port), 'announce').toString());
    this.#siblings = await others(key);
    await write();
  }
}
