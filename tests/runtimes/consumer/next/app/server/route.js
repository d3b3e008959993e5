import * as tripline from "tripline";
import { runScenario } from "../../../shared/scenario.mjs";

export async function GET(request) {
  return Response.json(await runScenario(tripline, request.nextUrl.searchParams.get("upstream")));
}
