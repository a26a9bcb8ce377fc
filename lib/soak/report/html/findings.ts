import { type Finding, FINDING_VERDICTS, type SoakReport, type Suspect } from '../types.js';
import { explainsLittle, growthText, lineText, NO_HOLDER_TEXT, packageText, shareText } from '../suspect-text.js';
import { findingText } from '../text.js';
import { seriesFigure } from './figures.js';
import { type Content, type Markup, markup } from './markup.js';

/** The variable and its place in the source, as far as they are known. */
function whereOf(where: Pick<Suspect, 'variable' | 'file' | 'line'>): Content {
  const { variable, file } = where;
  const place = file && markup`<code>${lineText(where)}</code>`;
  return (
    (variable || file) && [
      variable && markup`<code class="variable">${variable}</code>`,
      variable && place && ' in ',
      place,
    ]
  );
}

function holderOf(suspect: Suspect): Content {
  const own = whereOf(suspect);
  if (!suspect.package) return own;
  const named = markup`the package <code class="variable">${packageText(suspect.package)}</code>`;
  return markup`${named} (${whereOf(suspect.package)})${own && markup`. Your nearest line: ${own}`}`;
}

/** What the page's header says of the best suspect. */
export function blameHeadline(suspect: Suspect | undefined): Content {
  if (suspect && explainsLittle(suspect)) return markup`<p>${NO_HOLDER_TEXT}.</p>`;
  const holder = suspect && holderOf(suspect);
  return holder && markup`<p class="headline">Look at ${holder}</p>`;
}

function suspectBlock(suspect: Suspect): Markup {
  const { path, variable } = suspect;
  const blamed = path.findLastIndex(
    (step) => variable && step.split(/[\s:]+/).some((word) => word === variable || word === `.${variable}`),
  );
  const steps = path.map((step, i) => markup`<li${i === blamed && markup` class="blamed"`}><code>${step}</code></li>`);
  const [holder, share] = [holderOf(suspect), shareText(suspect)];
  const text = [growthText(suspect), holder && markup`, held by ${holder}`, share && `. ${share}.`];
  return markup`<div class="suspect"><p>${text}</p><ol aria-label="Retaining path">${steps}</ol></div>`;
}

function findingBlock(finding: Finding, report: SoakReport): Markup {
  const { kind, owner, metric, suspects: [best, ...others] = [] } = finding;
  const series = report.series.find((each) => each.owner === owner && each.metric === metric);
  const evidence = [
    series && seriesFigure(series, report, true),
    best &&
      markup`<div><h3>What grew between two heap snapshots${owner && ` of ${owner}`}, and what retains it</h3>${[
        explainsLittle(best) && markup`<p>${NO_HOLDER_TEXT}. The best lead:</p>`,
        suspectBlock(best),
        others.length > 0 &&
          markup`<details><summary>Less likely: ${others.length} more</summary>${others.map(suspectBlock)}</details>`,
      ]}</div>`,
  ];
  return markup`<article class="${FINDING_VERDICTS[kind]}"><p><span class="badge">${kind}</span> ${findingText(finding)}</p>${
    (series || best) && markup`<div class="evidence">${evidence}</div>`
  }</article>`;
}

export function findingSection(report: SoakReport): Content {
  const [first, ...others] = report.findings;
  const onlyTheHeadline = first?.kind === 'too-little-data' && first.message === report.headline;
  const findings = onlyTheHeadline ? others : report.findings;
  return (
    findings.length > 0 &&
    markup`<section><h2>Findings</h2>${findings.map((each) => findingBlock(each, report))}</section>`
  );
}
