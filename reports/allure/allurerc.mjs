// Allure's settings for one generation's page. `ascend-hil report` runs it in a scratch folder that holds page.json.
import { readFileSync } from "node:fs";

const page = JSON.parse(readFileSync("page.json", "utf8"));

const outcome = (pattern) => ({ labels: { outcome: pattern } });
const fault = (whose) => ({ statuses: ["failed", "broken"], labels: { fault: whose } });

export default {
  name: page.name,
  output: "page",
  historyPath: "history.jsonl",
  variables: page.variables,
  hideLabels: ["check", "attempt", "parentSuite"],
  resolutions: {
    // Allure demands a template, and this page never uses it: each result has its defect's own link.
    links: { defect: { urlTemplate: "https://defect.invalid/%s" } },
    rules: page.knownIssues,
  },
  // A result falls into the first category that matches.
  categories: [
    { name: "Upstream defects: open, failed as expected", matchers: outcome(/^known_defect$/), groupBy: [{ label: "defect" }], groupByMessage: false },
    { name: "Upstream defects: fixed in a later release", matchers: { statuses: ["failed", "broken"], labels: { defect: /./ } } },
    { name: "Interrupted or not run", matchers: outcome(/^(interrupted|not_run)$/) },
    { name: "Not covered, not applicable or skipped", matchers: outcome(/^(not_covered|not_applicable|skipped)$/) },
    { name: "Explained by a failed runtime check", matchers: { labels: { cause: /^suites\// } }, groupBy: [{ label: "cause" }], groupByMessage: false },
    { name: "Environment faults", matchers: fault(/^environment$/) },
    { name: "Harness errors", matchers: fault(/^harness$/) },
    { name: "Crashes and hangs", matchers: outcome(/^(crashed|timed_out)$/) },
    { name: "Upstream defects: new", matchers: { statuses: ["failed", "broken"] } },
  ].map((category) => ({ ...category, name: page.wording[category.name] ?? category.name })),
  plugins: {
    awesome: {
      options: { singleFile: true, reportLanguage: page.language, groupBy: ["area", "suite"] },
    },
  },
};
