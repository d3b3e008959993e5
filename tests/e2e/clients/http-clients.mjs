// Every HTTP client and SDK that the table knows, behind one signature, with its own retries turned off.

import http from "node:http";
import https from "node:https";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { DynamoDBClient, GetItemCommand } from "@aws-sdk/client-dynamodb";
import { Octokit } from "@octokit/core";
import { generateText } from "ai";
import axios from "axios";
import * as gaxios from "gaxios";
import got from "got";
import ky from "ky";
import nodeFetch from "node-fetch";
import OpenAI from "openai";
import Stripe from "stripe";
import superagent from "superagent";
import { request } from "undici";

// Nothing here may leave loopback.
process.env.AWS_EC2_METADATA_DISABLED = "true";
process.env.NO_PROXY = "*";
process.env.no_proxy = "*";

function nodeHttp(url, { body, ...options }) {
  return new Promise((resolve, reject) => {
    const client = url.startsWith("https") ? https : http;
    client.request(url, options, resolve).on("error", reject).end(body);
  });
}

function superagentRequest(url, { method, headers = {}, body, signal, timeout }) {
  const sent = superagent(method, url).set(headers).send(body);
  signal?.addEventListener("abort", () => void sent.abort());
  return timeout ? sent.timeout(timeout) : sent;
}

const axiosRequest = (url, { body, ...options }, more) => axios(url, { ...options, data: body, ...more });
const gotRequest = (url, { timeout, ...options }, more) =>
  got(url, { ...options, timeout: { request: timeout }, retry: { limit: 0 }, ...more });
const kyRequest = (url, options, more) => ky(url, { timeout: false, ...options, retry: 0, ...more });
const gaxiosRequest = (url, options, more) => gaxios.request({ url, ...options, ...more });
const anyStatus = { validateStatus: () => true };

/** Clients that send any request: `(url, { method, headers, body, signal, timeout })`. These throw on a bad status. */
export const THROWING = {
  axios: axiosRequest,
  "axios over fetch": (url, options) => axiosRequest(url, options, { adapter: "fetch" }),
  got: gotRequest,
  ky: kyRequest,
  superagent: superagentRequest,
  gaxios: gaxiosRequest,
  Octokit: (url, { body, signal, timeout, ...options }) =>
    new Octokit({ baseUrl: url }).request({ url: "/", ...options, data: body, request: { signal } }),
};

/** These return it. */
export const RETURNING = {
  fetch,
  undici: (url, { timeout, ...options }) => request(url, { ...options, headersTimeout: timeout }),
  "node:http": nodeHttp,
  "node-fetch": nodeFetch,
  "axios with validateStatus": (url, options) => axiosRequest(url, options, anyStatus),
  "got without throwHttpErrors": (url, options) => gotRequest(url, options, { throwHttpErrors: false }),
  "ky without throwHttpErrors": (url, options) => kyRequest(url, options, { throwHttpErrors: false }),
  "superagent with ok": (url, options) => superagentRequest(url, options).ok(() => true),
  "gaxios with validateStatus": (url, options) => gaxiosRequest(url, options, anyStatus),
};

export const PROMPT = { model: "small", max_tokens: 1, messages: [{ role: "user", content: "Hello" }] };

/** SDKs whose POST is sent again: `(url, { signal, timeout, maxRetries })`. */
export const MODEL_SDKS = {
  openai: (baseURL, { maxRetries = 0, ...options }) =>
    new OpenAI({ baseURL, apiKey: "dummy", maxRetries }).chat.completions.create(PROMPT, options),
  Anthropic: (baseURL, { maxRetries = 0, ...options }) =>
    new Anthropic({ baseURL, apiKey: "dummy", maxRetries }).messages.create(PROMPT, options),
  "the AI SDK": (baseURL, { signal, timeout, maxRetries = 0 }) => {
    const model = createOpenAI({ baseURL, apiKey: "dummy" }).chat("small");
    return generateText({ model, prompt: "Hello", maxRetries, abortSignal: signal, timeout });
  },
};

export function stripeOptions(url) {
  const { hostname, port, protocol } = new URL(url);
  return { host: hostname, port, protocol: protocol.slice(0, -1), telemetry: false };
}

export const stripeAt = (url, options) =>
  new Stripe("dummy", { ...stripeOptions(url), maxNetworkRetries: 0, ...options });

export const awsOptions = (endpoint) => ({
  endpoint,
  region: "us-east-1",
  credentials: { accessKeyId: "dummy", secretAccessKey: "dummy" },
  defaultsMode: "standard",
});

/** SDKs whose POST is not sent again. */
export const WRITING_SDKS = {
  Stripe: (url, { timeout }) => stripeAt(url, { timeout }).charges.create({ amount: 100 }),
  "the AWS SDK": (url, { signal, timeout, maxRetries = 0 }) => {
    const requestHandler = { requestTimeout: timeout, throwOnRequestTimeout: true };
    const client = new DynamoDBClient({ ...awsOptions(url), maxAttempts: maxRetries + 1, requestHandler });
    const command = new GetItemCommand({ TableName: "users", Key: { id: { S: "1" } } });
    return client.send(command, { abortSignal: signal });
  },
};
