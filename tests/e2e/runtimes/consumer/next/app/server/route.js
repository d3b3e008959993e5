import * as tripline from "tripline";
import { runScenario } from "../../../common/scenario.mjs";
import { runUploads } from "../../../common/uploads.mjs";

export async function GET(request) {
  return Response.json(await runScenario(tripline, request.nextUrl.searchParams.get("upstream")));
}

export async function POST(request) {
  return Response.json(await runUploads(tripline, request.nextUrl.searchParams.get("upstream")));
}
