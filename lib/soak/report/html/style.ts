import { markup } from './markup.js';

export const STYLE = markup`
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b222c; --quiet: #59636f; --rule: #e0e4e9;
  --line: #2563c9; --second: #9a5bd0; --good: #17753f; --bad: #c2281f; --doubt: #9a6100; --tone: var(--quiet) }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161c; --card: #1b2129; --ink: #e5e9ee; --quiet: #9ba6b3; --rule: #303946;
    --line: #6fa8ff; --second: #c99bf2; --good: #56c887; --bad: #ff8177; --doubt: #e8b04b }
}
.clean { --tone: var(--good) }
.leak, .wrong, .regression, .failed { --tone: var(--bad) }
.inconclusive { --tone: var(--doubt) }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 24px 16px 48px; max-width: 1180px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 30px; color: var(--tone) }
h2 { margin: 32px 0 10px; font-size: 19px }
h3 { margin: 16px 0 6px; font-size: 14px }
p { margin: 6px 0 }
code { font: 0.92em ui-monospace, Menlo, Consolas, monospace; unicode-bidi: isolate }
pre { font: 12px ui-monospace, Menlo, Consolas, monospace; white-space: pre-wrap }
summary { cursor: pointer; color: var(--quiet); margin: 6px 0 }
header, article, figure, .card { background: var(--card); border: 1px solid var(--rule); border-radius: 8px }
header { padding: 16px 20px; border-left: 6px solid var(--tone) }
.headline { font-size: 17px }
.quiet, dt, figure p, .legend { color: var(--quiet); font-size: 13px }
.variable { font-weight: 700 }
dl, dd, figure { margin: 0 }
header dl { display: flex; flex-wrap: wrap; gap: 8px 36px; margin-top: 14px }
header dd { font-size: 19px; font-weight: 600 }
.card { display: flow-root; padding: 0 14px 12px; margin-bottom: 10px; break-inside: avoid }
.card dl div { display: flex; justify-content: space-between; align-items: baseline; gap: 16px; padding: 3px 0;
  border-top: 1px solid var(--rule) }
.card dt { flex: none; max-width: 65% }
.card dd { text-align: right; font-size: 13px; font-variant-numeric: tabular-nums }
.badge { padding: 1px 9px; border-radius: 10px; border: 1px solid; color: var(--tone); font-size: 12px; font-weight: 600;
  white-space: nowrap }
article { padding: 8px 16px; margin-bottom: 10px }
article.clean { --tone: var(--quiet) }
article figure { border: 0; padding: 0; flex: 3 1 480px; max-width: 760px }
article h3 { margin-top: 0; font-size: 13px }
article figcaption .badge { display: none }
.evidence { display: flex; flex-wrap: wrap; gap: 12px 28px; margin: 14px 0 6px }
.evidence > div { flex: 2 1 320px; min-width: 0 }
.suspect ol { margin: 8px 0 12px; padding: 0; list-style: none }
.suspect li { padding: 2px 8px 2px 24px; text-indent: -16px; border-radius: 4px; font-size: 14px }
.suspect li + li::before { content: '\\2193\\a0'; color: var(--quiet) }
.blamed { background: color-mix(in srgb, var(--bad) 13%, transparent); font-weight: 700 }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); gap: 10px }
.cards { columns: 320px; column-gap: 10px }
figure { padding: 8px 10px 4px; break-inside: avoid }
.grid figure.leak { border-color: var(--bad) }
figcaption { display: flex; justify-content: space-between; align-items: baseline; gap: 8px; font-size: 13px; font-weight: 600 }
svg { display: block; width: 100%; overflow: visible }
svg text { font-size: 11px; fill: var(--quiet) }
@media (max-width: 520px) { article svg text { font-size: 17px } }
path { fill: none; stroke-linejoin: round }
.empty { padding: 56px 0; text-align: center }
.rule { stroke: var(--rule) }
.measured, .second { color: var(--line); stroke: currentColor; stroke-width: 1.8; stroke-linecap: round }
.second { color: var(--second) }
.fit { stroke: var(--tone); stroke-width: 2.2; stroke-dasharray: 6 4 }
.restart { stroke: var(--quiet); stroke-dasharray: 2 3 }
.fault { fill: var(--doubt) }
.window { fill: var(--quiet); opacity: 0.09 }
.legend { display: flex; flex-wrap: wrap; gap: 2px 20px }
i { display: inline-block; width: 20px; margin-right: 6px; vertical-align: middle; border-top: 2px solid }
i.fit { border-top-style: dashed }
i.window { height: 12px; border: 0; background: var(--quiet); opacity: 0.2 }
i.restart { width: 0; height: 14px; border: 0; border-left: 2px dotted }
i.fault { width: 0; border: solid transparent; border-width: 9px 4px 0; border-top-color: var(--doubt) }
`;
