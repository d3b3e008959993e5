export { GET, POST } from "../server/route.js";

export const runtime = "edge";
