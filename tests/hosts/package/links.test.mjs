// The links between the repository's Markdown pages.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

const MANUAL = readdirSync("docs")
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

const proseOf = (page) => readFileSync(page, "utf8").replaceAll(/^```.*?^```/gms, "");

function linksOf(page) {
  const links = proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g);
  return Array.from(links, ([, path, anchor]) => ({ file: path ? join(dirname(page), path) : page, anchor }));
}

/** As GitHub makes them from the headings. */
function anchorsOf(page) {
  return Array.from(proseOf(page).matchAll(/^#+ (.*)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

test("every link leads to a file, and to a heading if it names one", () => {
  for (const page of ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", ...MANUAL]) {
    for (const { file, anchor } of linksOf(page)) {
      assert.ok(existsSync(file), `${page} links to ${file}`);
      if (anchor) assert.ok(anchorsOf(file).includes(anchor), `${page} links to ${file}#${anchor}`);
    }
  }
});

test("the README lists every page of the manual", () => {
  const listed = linksOf("README.md").map(({ file }) => file);
  assert.deepEqual(
    MANUAL.filter((page) => !listed.includes(page)),
    [],
  );
});
