// Flags that several commands share, and the readers of their values.
import { type Command, InvalidArgumentError, Option } from 'commander';
import { type DeviceChoice, DEVICES } from '../model/options.js';
import { DEFAULT_WEIGHTS, type WeightType } from '../model/types.js';
import type { BlockRange } from '../swarm/wire/uids.js';
import { repeatedWrapped, weightsOption } from './shared-flags.js';
import { refuseStrayToken } from './token-arguments.js';

export const wholeNumber =
  (min: number, max = Number.MAX_SAFE_INTEGER) =>
  (text: string): number => {
    if (/^\d+$/.test(text.trim()) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(
      `Give a whole number from ${min}${max < Number.MAX_SAFE_INTEGER ? ` to ${max}` : ''}.`,
    );
  };

const decimal =
  (max: number) =>
  (text: string): number => {
    if (text.trim() !== '' && Number(text) >= 0 && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Give a number from 0 to ${max}.`);
  };

export function byteSize(text: string): number {
  const [, amount, unit] = /^(\d+(?:\.\d+)?) ?(?:([KMGT])i?)?B?$/i.exec(text.trim()) ?? [];
  const bytes = Math.floor(Number(amount) * 1024 ** ' KMGT'.indexOf(unit?.toUpperCase() ?? ' '));
  if (bytes >= 1 && Number.isSafeInteger(bytes)) return bytes;
  throw new InvalidArgumentError('Give a size such as 512MB or 8GB.');
}

export function blockRange(text: string): BlockRange {
  const [, start, end] = /^(\d+):(\d+)$/.exec(text.trim()) ?? [];
  if (Number(start) < Number(end)) return { start: Number(start), end: Number(end) };
  throw new InvalidArgumentError('Give A:B with A below B, such as 0:15. Block B is excluded.');
}

export const toMs = (seconds: number | undefined): number | undefined => seconds && 1000 * seconds;

export type LogLevel = (typeof LOG_LEVELS)[number];

const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;

export const addLogLevel = (command: Command, level: LogLevel): Command =>
  command.addOption(
    new Option('--log-level <level>', 'of the log on standard error').choices(LOG_LEVELS).default(level),
  );

export interface JoinFlags {
  join?: string[];
  lan?: boolean;
  swarmKey?: string;
  identity?: string;
  stateDir?: string;
  petals?: boolean;
  dhtPrefix?: string;
  logLevel: LogLevel;
}

export const addStateFlag = (command: Command): Command =>
  command.option('--state-dir <folder>', 'where members keep their swarms (default: ~/.local/state/sepal)');

/** Those of `addJoinFlags` that a relay takes too. */
export const addPeerFlags = (command: Command, level: LogLevel): Command =>
  addStateFlag(addLogLevel(command, level))
    .hook('preAction', refuseStrayToken)
    .option(
      '--join <token>',
      "a token, a file that holds one, or a member's HOST:PORT or multiaddr; can be repeated",
      repeatedWrapped,
    )
    .option('--lan', 'find members on the local network, by mDNS')
    .option('--swarm-key <file>', 'the key of a private swarm, from `sepal keygen`')
    .option('--identity <file>', 'keep the peer ID in this file');

export const addJoinFlags = (command: Command, level: LogLevel): Command =>
  addPeerFlags(command, level)
    .option('--petals', "work with Petals' clients and servers too, whose model and pushes cannot be checked")
    .option('--dht-prefix <name>', "with --petals: the name of the model's blocks (default: Petals' for MODEL)");

type NetworkFlags = Omit<JoinFlags, 'logLevel' | 'stateDir'>;

export const networkOf = ({ join, lan, swarmKey, identity, petals, dhtPrefix }: NetworkFlags): NetworkFlags => ({
  join,
  lan,
  swarmKey,
  identity,
  petals,
  dhtPrefix,
});

export interface ModelFlags {
  weights?: WeightType;
  threads?: number;
  device: DeviceChoice;
  revision?: string;
}

export const MODEL_HELP =
  "a Hugging Face name, OWNER/REPO:QUANT, a GGUF file, a folder, or 'tiny' (seeded weights that give nonsense)";

export const TOKEN_MODEL_HELP = `${MODEL_HELP}; a token names it`;

function addLoadFlags(command: Command, note: string): Command {
  return command
    .addOption(weightsOption(`${note}what safetensors are converted to, ${DEFAULT_WEIGHTS} by default; f32 is exact`))
    .addOption(new Option('--device <device>', `${note}where the model runs`).choices(DEVICES).default('auto'))
    .option('--threads <n>', `${note}ggml's threads`, wholeNumber(1, 512))
    .option('--revision <name>', 'a branch, tag or commit on the hub');
}

/** For a command that runs nodes. */
export const addModelFlags = (command: Command): Command => addLoadFlags(command, '');

/** A client holds weights only for Petals' servers, which neither embed nor sample. */
export const addClientModelFlags = (command: Command): Command => addLoadFlags(command, 'matters only with --petals: ');

export interface DraftFlags {
  /** False after `--no-draft`. */
  draft?: unknown;
}

export const addNoDraftFlag = (command: Command): Command =>
  command.option('--no-draft', 'run one token in each step, and guess none ahead');

export const wantsDrafts = ({ draft }: DraftFlags): boolean => draft !== false;

export interface SamplingFlags {
  maxTokens?: number;
  temperature?: number;
  topP?: number;
  topK?: number;
  minP?: number;
  repetitionPenalty?: number;
  seed?: number;
  raw?: boolean;
}

export const addSamplingFlags = (command: Command, maxTokens: number): Command =>
  command
    .option('--max-tokens <n>', 'the most new tokens', wholeNumber(1), maxTokens)
    .option('--temperature <t>', 'sample, in place of taking the likeliest token', decimal(100))
    .option('--top-p <p>', 'sample only from the likeliest tokens that add up to this', decimal(1))
    .option('--top-k <k>', 'sample only from this many of the likeliest tokens', wholeNumber(0))
    .option('--min-p <p>', "sample only from tokens with this share of the likeliest one's probability", decimal(1))
    .option('--repetition-penalty <r>', 'above 1, makes tokens that have occurred less likely', decimal(100))
    .option('--seed <n>', 'repeat a sampled answer', wholeNumber(0))
    .option('--raw', 'skip the chat template');

export function samplingOf(flags: SamplingFlags): SamplingFlags {
  const { maxTokens, temperature, topP, topK, minP, repetitionPenalty, seed, raw } = flags;
  return { maxTokens, temperature, topP, topK, minP, repetitionPenalty, seed, raw };
}
