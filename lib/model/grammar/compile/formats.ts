// For each format, a pattern of which every match is valid. Rare spellings are left out, such as a leap second.

const HEX = '[0-9a-fA-F]';
const BASE64 = '[a-zA-Z\\d+/]';
const LEAP_YEAR = '(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)';
const DAY = '((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)';
/** Python has no year 0. */
const DATE = `((?!0000)\\d{4}-${DAY}|${LEAP_YEAR}-02-29)`;
const MINUTE = '([01]\\d|2[0-3]):[0-5]\\d';
const TIME = `${MINUTE}:[0-5]\\d(\\.\\d{1,9})?(Z|[+-]${MINUTE})`;
const amounts = (units: string): string => Array.from(units, (unit) => `(\\d{1,6}${unit})?`).join('');
const OCTET = '(\\d|[1-9]\\d|1\\d\\d|2[0-4]\\d|25[0-5])';
const IPV4 = `${OCTET}(\\.${OCTET}){3}`;
const GROUP = `${HEX}{1,4}`;
const groups = (count: number): string => Array<string>(count).fill(GROUP).join(':');
const upTo = (count: number): string => (count > 0 ? `(${GROUP}(:${GROUP}){0,${count - 1}})?` : '');
const IPV6 = [groups(8), ...Array.from({ length: 8 }, (_, before) => `${groups(before)}::${upTo(7 - before)}`)];
const LABEL = '[a-zA-Z\\d]+(-[a-zA-Z\\d]+)*';
const ATOM = "[\\w%'+-]+";
const URL_CHARACTER = `([\\w.~!$&'()*+,;=:@/?-]|%${HEX}{2})`;
const PORT = '([1-9]\\d{0,3}|[1-5]\\d{4})';
const HOST = `((${LABEL}\\.)*(?=[a-zA-Z])${LABEL}|${IPV4})`;
const URL = `[a-z][a-z\\d+]{0,15}://${HOST}(:${PORT})?([/?]${URL_CHARACTER}*)?(#${URL_CHARACTER}*)?`;
const uuid = (version: string): string => `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-[89abAB]${HEX}{3}-${HEX}{12}`;

const PATTERNS: Readonly<Record<string, string>> = {
  date: DATE,
  time: TIME,
  'date-time': `${DATE}T${TIME}`,
  duration: `P(\\d{1,6}W|(?=.)${amounts('YMD')}(T(?=.)${amounts('HMS')})?)`,
  email: `${ATOM}(\\.${ATOM})*@(${LABEL}\\.)+[a-zA-Z]{2,}`,
  hostname: `(?=.{1,63}$)${LABEL}(\\.${LABEL})*`,
  ipv4: IPV4,
  ipv6: IPV6.join('|'),
  ipvanyaddress: [IPV4, ...IPV6].join('|'),
  base64: `(${BASE64}{4})*(${BASE64}{2}==|${BASE64}{3}=)?`,
  uri: URL,
  'uri-reference': `${URL}|/(?!/)${URL_CHARACTER}*`,
  uuid: `${HEX}{8}(-${HEX}{4}){3}-${HEX}{12}`,
  ...Object.fromEntries(Array.from('1345678', (version) => [`uuid${version}`, uuid(version)])),
};

export const FORMATS: ReadonlyMap<string, string> = new Map(
  Object.entries(PATTERNS).map(([name, pattern]) => [name, `^(${pattern})$`]),
);

/** Pydantic gives these to strings that may hold anything. */
export const FREE_FORMATS: ReadonlySet<string> = new Set(['password', 'binary', 'path']);
