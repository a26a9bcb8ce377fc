import { type Finding, FINDING_VERDICTS, type SoakReport, type Suspect } from '../types.js';
import { findingText, growthText } from '../text.js';
import { seriesFigure } from './figures.js';
import { type Content, type Markup, markup } from './markup.js';

/** The variable and its place in the source, as far as they are known. */
export function culpritOf({ variable, file, line }: Suspect): Content {
  const place = file && markup`<code>${file}${line && `:${line}`}</code>`;
  return [variable && markup`<code class="variable">${variable}</code>`, variable && place && ' in ', place];
}

function suspectBlock(suspect: Suspect): Markup {
  const { path, variable, file } = suspect;
  const blamed = path.findLastIndex(
    (step) => variable && step.split(/[\s:]+/).some((word) => word === variable || word === `.${variable}`),
  );
  const steps = path.map((step, i) => markup`<li${i === blamed && markup` class="blamed"`}><code>${step}</code></li>`);
  const holder = (variable || file) && markup`, held by ${culpritOf(suspect)}`;
  return markup`<div class="suspect"><p>${growthText(suspect)}${holder}</p><ol aria-label="Retaining path">${steps}</ol></div>`;
}

function findingBlock(finding: Finding, report: SoakReport): Markup {
  const { kind, owner, metric, suspects: [best, ...others] = [] } = finding;
  const series = report.series.find((each) => each.owner === owner && each.metric === metric);
  const evidence = [
    series && seriesFigure(series, report, true),
    best &&
      markup`<div><h3>What grew between two heap snapshots${owner && ` of ${owner}`}, and what retains it</h3>${[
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
