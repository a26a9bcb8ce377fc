const HIDDEN = '…';
const NAME = String.raw`[\w-]*(?:auth|cookie|credential|key|pass|secret|session|sig|token)[\w-]*`;

/** In each, what follows the first group is the secret. */
const PATTERNS = [
  // ://user:password@
  /(:\/\/)[^\s/?#]+(?=@)/g,
  // 'Authorization: Bearer abc', or with = as autocannon takes it
  new RegExp(String.raw`(['"]${NAME}[:=]\s*)[^'"]+`, 'gi'),
  // ?api_key=abc, TOKEN=abc and --password=abc
  new RegExp(String.raw`((?<![\w-])${NAME}=)(?:'[^']*'|"[^"]*"|[^\s&'"]+)`, 'gi'),
];

/** A URL or a command, without what looks like a credential. Reports are uploaded and passed around. */
export const withoutSecrets = (text: string): string =>
  PATTERNS.reduce((sofar, pattern) => sofar.replace(pattern, `$1${HIDDEN}`), text);
