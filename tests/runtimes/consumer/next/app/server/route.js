import * as tripline from "tripline";
import { runScenario } from "../../../common/scenario.mjs";

export async function GET(request) {
  return Response.json(await runScenario(tripline, request.nextUrl.searchParams.get("upstream")));
}
