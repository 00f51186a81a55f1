/** @file Access to the broker, through the `ncp` command and the dashboard's HTTP API. */

const { execFile } = require("node:child_process");
const { createHmac, randomUUID } = require("node:crypto");
const { homedir } = require("node:os");
const { promisify } = require("node:util");
const vscode = require("vscode");

const execFileAsync = promisify(execFile);

/** Calls the broker's operations. */
class BrokerClient {
  #credentials = null;

  /** Starts the broker if necessary, and obtains its origin and bearer token. */
  async connect() {
    const { origin, hash } = await createDashboardUrl();
    const ticket = new URLSearchParams(hash.slice(1)).get("ticket");
    const { token, secret } = await postJson({ origin }, "enter", { ticket });
    this.#credentials = { origin, token, secret };
  }

  /** Calls `operation` and resolves to its result. It never starts the broker. */
  async callOperation(operation, args) {
    if (!this.#credentials) throw new Error(`Cannot call ${operation} before connect() has succeeded.`);
    const credentials = this.#credentials;
    credentials.token ??= await verifyServer(credentials);
    try {
      return await postJson(credentials, `api/${operation}`, { arguments: args });
    } catch (error) {
      credentials.token = null; // Another process may have taken the port.
      throw error;
    }
  }
}

/** Challenges the server at `origin` to prove that it knows `secret`, and resolves to its token. */
async function verifyServer({ origin, secret }) {
  const signMessage = (message) => createHmac("sha256", secret).update(message).digest("hex");
  const challenge = randomUUID();
  const { nonce, proof } = await postJson({ origin }, "prove", { challenge });
  if (proof !== signMessage(`proof:${challenge}:${nonce}`)) {
    throw new Error(`The server at ${origin} is not NCP's broker.`);
  }
  return signMessage(`token:${nonce}`);
}

/** Resolves to a dashboard URL with a one-time ticket. It starts the broker if necessary. */
async function createDashboardUrl() {
  const command = vscode.workspace.getConfiguration("ncp").get("command");
  const args = ["dashboard", "--no-open", "--cwd", getProjectDirectory()];
  try {
    const { stdout } = await execFileAsync(command, args, { cwd: homedir() });
    return new URL(stdout.trim());
  } catch (error) {
    const message = error.stderr || `${command} did not run. Install NCP, or put its path in the setting ncp.command.`;
    throw new Error(message, { cause: error });
  }
}

function getProjectDirectory() {
  const workspaceFolder = vscode.workspace.workspaceFolders?.find(({ uri }) => uri.scheme === "file");
  return workspaceFolder?.uri.fsPath ?? homedir();
}

async function postJson({ origin, token }, path, body) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(`${origin}/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  const result = await response.json();
  if (!response.ok) throw new Error(result.error);
  return result;
}

module.exports = { BrokerClient, createDashboardUrl };
