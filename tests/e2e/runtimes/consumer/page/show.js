import { runScenario } from "../common/scenario.mjs";

export async function show(tripline) {
  const result = await runScenario(tripline, new URLSearchParams(location.search).get("upstream"));
  const output = document.createElement("output");
  output.textContent = JSON.stringify(result);
  document.body.append(output);
}
