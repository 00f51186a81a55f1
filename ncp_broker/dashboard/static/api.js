/** @file HTTP client for the broker. URLs are relative because an editor may serve the page under a path prefix. */

import { signMessage } from "./hmac.js";
import { sleep } from "./sleep.js";

/** The project id for operations that do not apply to one project. */
export const GLOBAL_PROJECT_ID = 0;

const TOKEN_STORAGE_KEY = "token";
const MAX_RETRIES = 20;
const RETRY_DELAY_MS = 500;
const HTTP_UNAUTHORIZED = 401;
const HTTP_CONTENT_TOO_LARGE = 413;

// Only the broker process that issued the token accepts it. The secret outlives that process, so it is never sent or
// stored: whatever holds the port can serve a script that reads this origin's storage.
let token = localStorage.getItem(TOKEN_STORAGE_KEY);
let secret = null;
let isServerVerified = true;

/** An error response from the broker, as opposed to a network failure. Its message is shown to the user. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Obtains the credentials with a one-time `ticket` or, failing that, with the stored token. */
export async function authenticate(ticket) {
  let credentials = null;
  try {
    if (ticket) credentials = await postJson("enter", { ticket });
  } catch (error) {
    if (!token) throw error;
  }
  credentials ??= await postJson("api/credentials", {}, token);
  secret = credentials.secret;
  saveToken(credentials.token);
}

/** Calls a read-only `operation` and resolves to its result. */
export function sendQuery(operation, args, projectId) {
  return postOperation(operation, { arguments: args, project: projectId });
}

/** Calls an `operation` that writes. Network failures are retried with the same idempotency key. */
export async function sendMutation(operation, args, projectId) {
  const body = { arguments: args, project: projectId, key: crypto.randomUUID() };
  for (let retryCount = 0; ; retryCount++) {
    try {
      return await postOperation(operation, body);
    } catch (error) {
      if (error instanceof ApiError) throw error;
      if (retryCount === MAX_RETRIES) {
        throw new Error("The broker did not answer. Run `ncp dashboard`, and check whether it was done.", {
          cause: error,
        });
      }
      await sleep(RETRY_DELAY_MS);
    }
  }
}

/** Sends one API request. After a lost connection, the server gets nothing until it has proved itself. */
async function postOperation(operation, body) {
  if (!isServerVerified) await verifyServer();
  try {
    return await postJson(`api/${operation}`, body, token);
  } catch (error) {
    if (error instanceof ApiError && error.status !== HTTP_UNAUTHORIZED) throw error;
    isServerVerified = false;
    if (error.status !== HTTP_UNAUTHORIZED) throw error;
  }
  await verifyServer(); // The broker restarted between two requests.
  return postJson(`api/${operation}`, body, token);
}

/** Challenges the server to prove that it knows the secret, and derives its token. */
async function verifyServer() {
  const challenge = crypto.randomUUID();
  const { nonce, proof } = await postJson("prove", { challenge }).catch(() => ({}));
  if (proof !== (await signMessage(secret, `proof:${challenge}:${nonce}`))) {
    throw new Error("The server on this port is not NCP's broker.");
  }
  saveToken(await signMessage(secret, `token:${nonce}`));
  isServerVerified = true;
}

function saveToken(newToken) {
  token = newToken;
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
}

async function postJson(path, body, bearerToken) {
  const headers = { "Content-Type": "application/json" };
  if (bearerToken) headers.Authorization = `Bearer ${bearerToken}`;
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  if (response.status === HTTP_CONTENT_TOO_LARGE) {
    throw new ApiError("That is over the limit of 8 MiB. Send less.", response.status);
  }
  const result = await response.json();
  if (!response.ok) throw new ApiError(result.error, response.status);
  return result;
}
