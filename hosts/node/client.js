// @ts-check
"use strict";
// The interface, and what it promises, is in index.d.ts.
/** @import * as api from "./index" */

const { spawn } = require("node:child_process");
const { accessSync, constants, statSync } = require("node:fs");
const { basename, delimiter, extname, isAbsolute, join } = require("node:path");
const { createInterface } = require("node:readline");

// Pausing the pipe for one slow reader would stall every other request, so each has a backlog.
const MAX_UNREAD_BYTES = 256 * 2 ** 20;
const KILL_AFTER_MS = 5000;
const DRAIN_MS = 1000;
const INSTALL = "Install it with `pipx install .` in a clone of caret-bridge, or set `command`.";

class BridgeError extends Error {
  name = "BridgeError";

  /**
   * @param {{ code: api.BridgeError["code"], message: string, retryable?: boolean }} failure
   * @param {api.EndLine} [end]
   */
  constructor({ code, message, retryable = false }, end) {
    super(message);
    this.code = code;
    this.retryable = retryable;
    this.end = end;
  }
}

/**
 * A relative entry of PATH, and on Windows any plain search, would look in the workspace.
 * @param {string} name @param {string} path
 */
function find(name, path) {
  if (basename(name) !== name) return name;
  const file = process.platform === "win32" && !extname(name) ? `${name}.exe` : name;
  for (const folder of [join(__dirname, "caret-bridge"), ...path.split(delimiter)]) {
    try {
      accessSync(join(folder, file), constants.X_OK);
      if (isAbsolute(folder) && statSync(join(folder, file)).isFile()) return join(folder, file);
    } catch {
      // It is not in this folder.
    }
  }
  throw new BridgeError({ code: "bridge_exited", message: `Cannot find ${name}. ${INSTALL}` });
}

/** @implements {api.Events} */
class OpenRequest {
  /** What to do if the bridge refuses a line, by its number: `refused` may lack the id.
   * @type {Map<number, (failure: api.Failure) => void>} */
  onRefusal = new Map();
  /** @type {Map<string, AbortController>} */
  #calls = new Map();
  /** @type {api.Event[]} */
  #unread = [];
  #unreadBytes = 0;
  /** Those that have had no `steered`.
   * @type {string[]} */
  #steers = [];
  #wake = () => {};
  #ended = false;
  /** @type {unknown} */
  #error;
  #onAbort = () => this.#cancel(this.handlers.signal?.reason);

  /**
   * @param {Bridge} bridge
   * @param {string} id
   * @param {api.Handlers & { tools?: api.HostTool[] }} handlers
   */
  constructor(bridge, id, handlers) {
    this.bridge = bridge;
    this.id = id;
    this.handlers = handlers;
  }

  /** @param {api.Request} line */
  open(line) {
    this.#send({ ...line, id: this.id }, (failure) => this.finish(new BridgeError(failure)));
    this.handlers.signal?.addEventListener("abort", this.#onAbort);
  }

  /** @param {string} text */
  steer(text) {
    if (this.#ended) return false;
    this.#send({ type: "steer", id: this.id, text }, () => this.#undelivered(text));
    this.#steers.push(text);
    return true;
  }

  /** @param {string} path @param {string} [text] */
  buffer(path, text) {
    if (!this.#ended) this.#sendOrCancel({ type: "buffer", id: this.id, path, text });
  }

  async *[Symbol.asyncIterator]() {
    try {
      while (this.#unread.length || !this.#ended) {
        if (!this.#unread.length) await new Promise((wake) => (this.#wake = () => wake(null)));
        this.#unreadBytes = 0;
        yield* this.#unread.splice(0);
      }
      if (this.#error !== undefined) throw this.#error;
    } finally {
      // Wait for the end, so that the caller finds the conversation free.
      this.#cancel(new BridgeError({ code: "cancelled", message: "The loop was left." }));
      while (!this.#ended) await new Promise((wake) => (this.#wake = () => wake(null)));
    }
  }

  /** @param {api.Event} event @param {number} bytes */
  receive(event, bytes) {
    if (event.type === "end") return this.#receiveEnd(event);
    if (event.type === "steered") {
      // The text differs if the bridge had to mend its Unicode.
      this.#steers.splice(Math.max(this.#steers.indexOf(event.text), 0), 1);
    }
    if ((this.#unreadBytes += bytes) > MAX_UNREAD_BYTES) {
      const message = "Too many events are unread. Iterate over the request.";
      return this.#cancel(new BridgeError({ code: "limit_exceeded", message }));
    }
    this.#unread.push(event);
    this.#wake();
    if (event.type === "call_cancelled") this.#calls.get(event.call)?.abort();
    if (event.type === "tool_call" || event.type === "permission" || event.type === "question") {
      if (this.#error === undefined) void this.#serve(event);
    }
  }

  /** @param {unknown} [error] */
  finish(error) {
    this.#giveUpSteers();
    this.#ended = true;
    this.#error ??= error;
    this.bridge.requests.delete(this.id);
    this.handlers.signal?.removeEventListener("abort", this.#onAbort);
    for (const call of this.#calls.values()) call.abort();
    this.#wake();
  }

  /** @param {api.EndLine} end */
  #receiveEnd(end) {
    this.#giveUpSteers();
    if (end.error) return this.finish(new BridgeError(end.error, end));
    if (end.status === "cancelled") {
      return this.finish(new BridgeError({ code: "cancelled", message: "Cancelled." }, end));
    }
    if (this.#error === undefined) this.#unread.push(end);
    this.finish();
  }

  /** A steer that reaches the bridge after the end gets no `steered`. */
  #giveUpSteers() {
    for (const text of [...this.#steers]) this.#undelivered(text);
  }

  /** @param {string} text */
  #undelivered(text) {
    this.receive({ type: "steered", id: this.id, text, outcome: "undelivered" }, 0);
  }

  /** @param {unknown} reason */
  #cancel(reason) {
    if (this.#ended || this.#error !== undefined) return;
    this.#error = reason;
    this.bridge.send({ type: "cancel", id: this.id });
  }

  /** @param {api.ToolCallLine | api.PermissionLine | api.QuestionLine} event */
  async #serve(event) {
    const { id, call } = event;
    const controller = new AbortController();
    this.#calls.set(call, controller);
    /** @param {api.HostLine} line */
    const reply = (line) => {
      if (!controller.signal.aborted) this.#sendOrCancel(line);
    };
    try {
      reply(await this.#replyTo(event, controller.signal));
    } catch (error) {
      const reason = error instanceof Error ? error.message : String(error);
      if (event.type !== "tool_call") reply({ type: "answer", id, call, allow: false, reason });
      else reply({ type: "tool_result", id, call, content: reason, is_error: true });
    }
    this.#calls.delete(call);
  }

  /**
   * @param {api.ToolCallLine | api.PermissionLine | api.QuestionLine} event
   * @param {AbortSignal} signal
   * @returns {Promise<api.HostLine>}
   */
  async #replyTo(event, signal) {
    const { id, call } = event;
    const { tools, onQuestion, onBuiltin } = this.handlers;
    if (event.type === "permission") return this.#decide(event, signal);
    if (event.type === "question") {
      const answers = await onQuestion?.(event, signal);
      return { type: "answer", id, call, allow: Boolean(answers), answers };
    }
    const tool = tools?.find(({ name }) => name === event.name);
    if (!(event.builtin ? onBuiltin : tool)) throw new Error(`The host cannot run ${event.name}.`);
    const given = await (event.builtin ? onBuiltin?.(event, signal) : tool?.run(event.arguments, signal));
    if (given && typeof given === "object" && "content" in given) {
      return { type: "tool_result", id, call, content: given.content, path: given.path };
    }
    return { type: "tool_result", id, call, content: given ?? "" };
  }

  /**
   * @param {api.PermissionLine} asked
   * @param {AbortSignal} signal
   * @returns {Promise<api.HostLine>}
   */
  async #decide(asked, signal) {
    const { id, call } = asked;
    const { onPermission } = this.handlers;
    /** @type {api.AnswerLine["remember"]} */
    let remember;
    /** @type {api.Permission} */
    const event = { ...asked, remember: (scope = "conversation") => void (remember = scope) };
    return { type: "answer", id, call, allow: (await onPermission?.(event, signal)) === true, remember };
  }

  /**
   * After a refused reply the run would wait, and after a refused buffer it would read old text.
   * @param {api.HostLine} line
   */
  #sendOrCancel(line) {
    this.#send(line, (failure) => {
      if (failure.code !== "not_found") this.#cancel(new BridgeError(failure));
    });
  }

  /** @param {api.HostLine} line @param {(failure: api.Failure) => void} onRefusal */
  #send(line, onRefusal) {
    this.onRefusal.set(this.bridge.send(line), onRefusal);
  }
}

/** @implements {api.Bridge} */
class Bridge {
  /** @type {Map<string | number, OpenRequest>} */
  requests = new Map();
  /** @type {api.ReadyLine} */
  ready = { type: "ready", protocol: 1, version: "", capabilities: [] };
  #child;
  #linesSent = 0;
  /** @type {BridgeError | undefined} */
  #gone;
  /** @type {string | undefined} */
  #killedFor;

  /** @param {api.StartOptions} options @param {() => void} onReady */
  constructor({ command = "caret-bridge", args = [], env }, onReady) {
    const program = find(command, env?.PATH ?? env?.Path ?? process.env.PATH ?? "");
    const child = spawn(program, [...args, "--watch-stdin"], { env, windowsHide: true });
    this.#child = child;
    let stderr = "";
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr = (stderr + text).slice(-2000)));
    // A broken pipe is reported once, by `close`.
    child.stdin.on("error", () => {});
    child.on("error", (error) => (this.#killedFor ??= `${error.message}. ${INSTALL}`));
    // A process that outlives the bridge could hold its pipes open, and `close` back.
    const closePipes = () => [child.stdout, child.stderr].forEach((pipe) => pipe.destroy());
    child.on("exit", () => setTimeout(() => setImmediate(closePipes), DRAIN_MS).unref());
    createInterface({ input: child.stdout }).on("line", (line) => this.#receive(line, onReady));
    /** @type {Promise<BridgeError>} */
    this.exited = new Promise((resolve) =>
      child.on("close", (status, signal) => {
        const cause = this.#killedFor ?? `${signal ?? `status ${status}`}. ${stderr}`;
        const message = `${command} exited: ${cause}`.trim();
        this.#gone = new BridgeError({ code: "bridge_exited", message });
        for (const request of this.requests.values()) request.finish(this.#gone);
        resolve(this.#gone);
      }),
    );
  }

  /** @param {api.RunOptions} options */
  run(options) {
    const { signal, onPermission, onQuestion, onBuiltin, tools, ...fields } = options;
    const declared = tools?.map(({ run, ...declaration }) => declaration);
    return this.stream({ type: "run", ...fields, tools: declared }, options);
  }

  /** @param {api.Request} line @param {api.Handlers} [handlers] @returns {Promise<any>} */
  async request(line, handlers) {
    let result;
    for await (const event of this.stream(line, handlers)) {
      if (event.type === "end") result = event.result;
    }
    return result;
  }

  /** @param {api.Request} line @param {api.Handlers} [handlers] */
  stream(line, handlers = {}) {
    const request = new OpenRequest(this, String(this.#linesSent + 1), handlers);
    if (this.#gone || handlers.signal?.aborted) {
      request.finish(this.#gone ?? handlers.signal?.reason);
    } else {
      request.open(line);
      this.requests.set(request.id, request);
    }
    return request;
  }

  async close() {
    this.#child.stdin.end();
    const timer = setTimeout(() => this.kill("it did not shut down."), KILL_AFTER_MS);
    await this.exited;
    clearTimeout(timer);
  }

  /** @param {api.HostLine} line @returns {number} The line's number. */
  send(line) {
    const text = JSON.stringify(line);
    if (this.#child.stdin.writable) this.#child.stdin.write(text + "\n");
    return ++this.#linesSent;
  }

  /** @param {string} reason */
  kill(reason) {
    this.#killedFor ??= reason;
    this.#child.kill("SIGKILL");
  }

  /** @param {string} text @param {() => void} onReady */
  #receive(text, onReady) {
    /** @type {api.BridgeLine} */
    let line;
    try {
      line = Object(JSON.parse(text));
    } catch {
      // A last line without its line feed was cut by the bridge's death, which `close` reports.
      if (this.#child.stdout.readableEnded) return;
      return this.kill("it wrote a line that is not JSON.");
    }
    if (line.type === "ready") {
      this.ready = line;
      if (line.protocol === 1) onReady();
      else this.kill(`it speaks protocol ${line.protocol}, and this client speaks 1.`);
    } else if (line.type === "refused") {
      for (const request of this.requests.values()) request.onRefusal.get(line.line)?.(line.error);
    } else {
      this.requests.get(line.id)?.receive(line, text.length);
    }
  }
}

/** @type {typeof api.start} */
const start = (options = {}) =>
  new Promise((resolve, reject) => {
    const bridge = new Bridge(options, () => {
      clearTimeout(timer);
      resolve(bridge);
    });
    const timer = setTimeout(() => bridge.kill("it never got ready."), options.timeout ?? 60_000);
    void bridge.exited.then((error) => {
      clearTimeout(timer);
      reject(error);
    });
  });

module.exports = { start, BridgeError };
