// Bundles src/ into dist/viewer.js. The same sources and lock file give the same bytes.
import { readdirSync, readFileSync } from "node:fs";
import { build } from "esbuild";

const shared = { bundle: true, minify: true, charset: "utf8", legalComments: "none", write: false };
const styles = await build({ ...shared, entryPoints: ["src/styles/index.css"] });
const options = {
  ...shared,
  entryPoints: ["src/main.js"],
  format: "esm",
  target: "es2022",
  define: { STYLES: JSON.stringify(styles.outputFiles[0].text) },
};

/** The licences of the bundled packages. Packages with the same terms share one copy of them. */
function notices() {
  const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
  const holdersByTerms = new Map();
  for (const [folder, { dev, version }] of Object.entries(packages)) {
    if (!folder || dev) continue;
    const file = readdirSync(folder).find((name) => name.startsWith("LICENSE"));
    const text = readFileSync(`${folder}/${file}`, "utf8");
    const copyright = /^Copyright.*$/gm;
    const terms = text.replace(copyright, "").replace(/\s+/g, " ").trim();
    const name = folder.replace("node_modules/", "");
    const holder = `${name} ${version}: ${text.match(copyright).join("; ")}`;
    holdersByTerms.set(terms, [...(holdersByTerms.get(terms) ?? []), holder]);
  }
  return [...holdersByTerms].map(([terms, holders]) => [...holders, terms].join("\n")).join("\n\n");
}

const heading = "@generated from inspector/viewer/src by `npm run build`. Do not edit. Includes:";
const banner = { js: `/*! ${heading}\n\n${notices()}\n*/` };
await build({ ...options, banner, outfile: "dist/viewer.js", write: true });
