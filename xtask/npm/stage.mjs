// Copies what the npm package holds to the folder that is given, with the package's own README.

import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const folder = process.argv[2];
rmSync(folder, { recursive: true, force: true });
for (const name of ["dist", "docs", "LICENSE-APACHE", "LICENSE-MIT"]) {
  cpSync(name, join(folder, name), { recursive: true });
}
cpSync("pkg-templates/npm/README.md", join(folder, "README.md"));

const { scripts, devDependencies, ...manifest } = JSON.parse(readFileSync("package.json", "utf8"));
writeFileSync(join(folder, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);

// The package does not hold the rest of the repository, so a link to it becomes the path as text.
for (const page of readdirSync("docs").filter((name) => name.endsWith(".md"))) {
  const text = readFileSync(join("docs", page), "utf8");
  const unlinked = text.replaceAll(/\[([^\]]*)\]\(\.\.\/([^)]*)\)/g, "$1 (`$2` in the repository)");
  writeFileSync(join(folder, "docs", page), unlinked);
}
