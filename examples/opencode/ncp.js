// NCP's plugin for OpenCode. `ncp connect` writes this file and `ncp disconnect` removes it.
// It forwards OpenCode's events to ncp-hook and applies the responses. All policy is in the broker.
// OpenCode calls every export as a plugin, so `Ncp` must be the only one.

import { execFile } from "node:child_process";
import { watch } from "node:fs";
import { dirname } from "node:path";

const SETUP = {"hook": "ncp-hook", "variables": {"PYTHONHOME": "", "PYTHONPATH": ""}, "doorbell": "/home/you/.ncp/bell/ncp-doorbell"};
const { hook: HOOK_PATH, variables: HOOK_ENVIRONMENT, doorbell: WAKE_SIGNAL_PATH } = SETUP;
const HOOK_TIMEOUT_MS = 2000;

/** Creates the plugin's hooks for the OpenCode instance that runs in `directory`. */
export async function Ncp({ client, directory }) {
  const sessions = new SessionRegistry();
  const bridge = new HookBridge(client, directory, sessions);
  const eventHandlers = createEventHandlers(bridge, sessions);

  return {
    async event({ event }) {
      const result = eventHandlers[event.type]?.(event.properties);
      Promise.resolve(result).catch(ignoreError); // Not awaited, so that NCP never delays OpenCode's events.
    },

    async "chat.message"({ sessionID, model }, { message, parts }) {
      const session = sessions.getOrCreate(sessionID);
      session.agent = message.agent;
      session.isBusy = true;

      const prompt = parts.map((part) => part.text ?? "").join("\n");
      const response = await bridge.sendEvent("UserPromptSubmit", sessionID, { prompt, model: model?.modelID });
      if (!response.additionalContext) return;

      const lastPartId = parts.at(-1)?.id ?? `prt_${message.id}`;
      parts.push({
        id: `${lastPartId}n`, // OpenCode sorts parts by id, and this one must be last.
        sessionID,
        messageID: message.id,
        type: "text",
        text: response.additionalContext,
        synthetic: true,
      });
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      if (tool.startsWith("ncp_")) {
        // One sidecar serves every chat in the directory, so each call identifies its chat. Both fields are always
        // overwritten because a model may copy them from its history.
        args._ncp_session = sessions.getRootId(sessionID);
        args._ncp_subagent = sessions.isRoot(sessionID) ? undefined : sessionID;
      }
      const response = await bridge.sendEvent("PreToolUse", sessionID, describeToolCall(tool, callID, args));
      if (response.permissionDecisionReason) throw new Error(response.permissionDecisionReason);
    },

    async "tool.execute.after"({ tool, sessionID, callID, args }, result) {
      const response = await bridge.sendEvent("PostToolUse", sessionID, describeToolCall(tool, callID, args));
      const text = response.additionalContext;
      if (!text) return;
      if (result.content) {
        result.content.push({ type: "text", text });
      } else {
        result.output += `\n\n${text}`;
      }
    },

    async dispose() {
      bridge.stopWatchingWakeSignal();
      await Promise.all(sessions.listChatIds().map((chatId) => bridge.sendEvent("SessionEnd", chatId)));
    },
  };
}

/** Returns a handler for each type of OpenCode event that NCP uses. */
function createEventHandlers(bridge, sessions) {
  const reportPermissionRequest = ({ sessionID }) => bridge.sendEvent("PermissionRequest", sessionID);
  const reportPermissionReply = ({ sessionID }) => bridge.sendEvent("PermissionReplied", sessionID);

  return {
    "session.created"({ info }) {
      sessions.getOrCreate(info.id).parentId = info.parentID;
    },

    async "session.updated"({ info }) {
      const session = sessions.getOrCreate(info.id);
      session.parentId = info.parentID;
      if (!session.agent) return;
      // The first update follows the prompt and precedes any response. In a fork, it has the parent's tokens.
      session.initialTokens ??= info.tokens;

      const metadata = {
        session_title: info.title,
        model: info.model?.id,
        tokens: info.tokens,
        initial_tokens: session.initialTokens,
      };
      const metadataJson = JSON.stringify(metadata);
      if (session.lastMetadataJson === metadataJson) return;
      session.lastMetadataJson = metadataJson;
      await bridge.sendEvent("Facts", info.id, metadata);
    },

    async "session.status"({ sessionID, status }) {
      if (status.type === "retry") await bridge.sendEvent("Retry", sessionID, status);
    },

    async "session.error"({ sessionID, error }) {
      if (!sessionID) return;
      sessions.getOrCreate(sessionID).isBusy = false; // The idle event that follows must not report a completed turn.
      await bridge.sendEvent("Error", sessionID, { status: error?.data?.statusCode, error: error?.name });
    },

    async "session.idle"({ sessionID }) {
      const session = sessions.getOrCreate(sessionID);
      if (!session.isBusy) return; // OpenCode can emit this event repeatedly.
      session.isBusy = false;
      bridge.watchWakeSignal();
      await bridge.sendEventAndResume(sessions.isRoot(sessionID) ? "Stop" : "SubagentStop", sessionID);
    },

    async "session.deleted"({ info }) {
      await bridge.sendEvent("SessionEnd", info.id);
      sessions.delete(info.id);
    },

    "session.compacted": ({ sessionID }) => bridge.sendEvent("Compacted", sessionID),
    "permission.asked": reportPermissionRequest,
    "permission.replied": reportPermissionReply,
    "question.asked": reportPermissionRequest,
    "question.replied": reportPermissionReply,
    "question.rejected": reportPermissionReply,
  };
}

/** The state of OpenCode's sessions. A root session is an NCP chat, and its descendants are subagents. */
class SessionRegistry {
  /**
   * @type {Map<string, {
   *   parentId?: string, agent?: string, initialTokens?: object, lastMetadataJson?: string, isBusy?: boolean
   * }>}
   */
  #sessionsById = new Map();

  getOrCreate(sessionId) {
    if (!this.#sessionsById.has(sessionId)) this.#sessionsById.set(sessionId, {});
    return this.#sessionsById.get(sessionId);
  }

  delete(sessionId) {
    this.#sessionsById.delete(sessionId);
  }

  getRootId(sessionId) {
    const { parentId } = this.getOrCreate(sessionId);
    return parentId ? this.getRootId(parentId) : sessionId;
  }

  isRoot(sessionId) {
    return this.getRootId(sessionId) === sessionId;
  }

  /** Returns the ids of the root sessions that have received a prompt. */
  listChatIds() {
    const sessionIds = [...this.#sessionsById.keys()];
    return sessionIds.filter((sessionId) => this.getOrCreate(sessionId).agent && this.isRoot(sessionId));
  }
}

/** Sends events to ncp-hook, and applies the responses through OpenCode's client. */
class HookBridge {
  #client;
  #directory;
  #sessions;
  #lastHookCall = Promise.resolve();
  #wakeSignalWatcher = null;

  constructor(client, directory, sessions) {
    this.#client = client;
    this.#directory = directory;
    this.#sessions = sessions;
  }

  /** Sends an event and shows the response's `systemMessage`, if any. Resolves to the flattened response. */
  async sendEvent(eventName, sessionId, fields = {}) {
    const event = {
      hook_event_name: eventName,
      session_id: this.#sessions.getRootId(sessionId),
      agent_id: this.#sessions.isRoot(sessionId) ? undefined : sessionId,
      cwd: this.#directory,
      ...fields,
    };
    // The calls are chained because the broker must receive the events in order.
    this.#lastHookCall = this.#lastHookCall.then(() => runHook(event));
    const response = await this.#lastHookCall;

    if (response.systemMessage) {
      this.#client.tui.showToast({ body: { message: response.systemMessage, variant: "info" } }).catch(ignoreError);
    }
    return { ...response, ...response.hookSpecificOutput };
  }

  /** Sends an event, and starts a turn with the response's `reason` as its prompt, if there is one. */
  async sendEventAndResume(eventName, sessionId) {
    const { reason } = await this.sendEvent(eventName, sessionId);
    if (!reason) return;
    // Without the session's own agent, a chat in plan mode would run the turn in build mode.
    const { agent } = this.#sessions.getOrCreate(sessionId);
    await this.#client.session.promptAsync({
      path: { id: sessionId },
      body: { agent, parts: [{ type: "text", text: reason }] },
    });
  }

  /** Starts or restarts watching the file through which the broker signals that an idle chat may have messages. */
  watchWakeSignal() {
    try {
      this.stopWatchingWakeSignal();
      this.#wakeSignalWatcher = watch(dirname(WAKE_SIGNAL_PATH), { persistent: false }, () => this.#wakeIdleChats());
      this.#wakeSignalWatcher.on("error", ignoreError);
    } catch {
      // The directory does not exist until a broker has run. The end of the next turn retries.
    }
  }

  stopWatchingWakeSignal() {
    this.#wakeSignalWatcher?.close();
  }

  #wakeIdleChats() {
    for (const chatId of this.#sessions.listChatIds()) {
      if (this.#sessions.getOrCreate(chatId).isBusy) continue;
      this.sendEventAndResume("Doorbell", chatId).catch(ignoreError);
    }
  }
}

/** Runs ncp-hook and resolves to its response. Any failure gives `{}`, so that OpenCode continues without NCP. */
async function runHook(event) {
  try {
    return JSON.parse(await readHookOutput(JSON.stringify(event)));
  } catch {
    return {};
  }
}

function readHookOutput(input) {
  const options = {
    env: { ...process.env, ...HOOK_ENVIRONMENT, NCP_HOST_PID: String(process.pid) },
    timeout: HOOK_TIMEOUT_MS,
    windowsHide: true,
  };
  return new Promise((resolve) => {
    const child = execFile(HOOK_PATH, ["opencode"], options, (_error, stdout) => resolve(stdout));
    child.stdin?.on("error", ignoreError);
    child.stdin?.end(input);
  });
}

function describeToolCall(toolName, callId, args) {
  return { tool_name: toolName, tool_use_id: callId, tool_input: args };
}

function ignoreError() {}
