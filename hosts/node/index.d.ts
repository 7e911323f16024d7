import type {
  AnswerLine,
  BridgeLine,
  BufferLine,
  CancelLine,
  Code,
  Content,
  EndLine,
  HostLine,
  PermissionLine,
  QuestionLine,
  ReadyLine,
  RefusedLine,
  Results,
  RunLine,
  ShutdownLine,
  SteerLine,
  Tool,
  ToolCallLine,
  ToolResultLine,
} from "./protocol";

export type * from "./protocol";

/** Starts the bridge, and resolves once it is ready. One serves any number of runs. */
export function start(options?: StartOptions): Promise<Bridge>;

export interface StartOptions {
  /**
   * A path, or a name to find in the folder `caret-bridge` beside the client, and then on PATH.
   * The default is `caret-bridge`. No shell is used.
   */
  command?: string;
  args?: string[];
  env?: Record<string, string | undefined>;
  /** Milliseconds to wait for the `ready` line. The default is 60,000. */
  timeout?: number;
}

export interface Bridge {
  readonly ready: ReadyLine;
  /** Resolves when the process has gone, with the error that open requests got. */
  readonly exited: Promise<BridgeError>;
  run(options: RunOptions): Events;
  /** Any request, such as `{ type: "models" }`. Resolves with its `result`. */
  request<Line extends Request>(line: Line, options?: Handlers): Promise<Results[Line["type"]]>;
  /** Any request whose events matter, such as `{ type: "login" }`. */
  stream(line: Request, options?: Handlers): Events;
  /** Cancels what is open, and resolves when the process has gone. */
  close(): Promise<void>;
}

/**
 * A request's events, to be read once. The loop ends with the `end` event if the request
 * completed or detached. Otherwise it throws, after all that had arrived: the signal's reason
 * if you aborted, else a BridgeError. Leaving the loop early cancels the request.
 */
export interface Events extends AsyncIterable<Event> {
  /** Adds a user message to the running turn; `steered` tells its fate. False if it has ended. */
  steer(text: string): boolean;
  /** Sets the unsaved text of a file in the workspace, or without `text` drops it. */
  buffer(path: string, text?: string): void;
}

export type Event = Exclude<BridgeLine, ReadyLine | RefusedLine>;
export type Request = WithoutId<
  Exclude<HostLine, ToolResultLine | AnswerLine | SteerLine | BufferLine | CancelLine | ShutdownLine>
>;
type WithoutId<Line> = Line extends unknown ? Omit<Line, "id"> : never;

/** `signal` aborts when the service withdraws the call, or the run ends. */
export type Callback<Input, Output> = (
  input: Input,
  signal: AbortSignal,
) => Output | PromiseLike<Output>;

export interface HostTool extends Tool {
  /** Calls run concurrently. What one throws goes to the model as the tool's error. */
  run: Callback<ToolCallLine["arguments"], Content | FileContent>;
}

/** The bridge judges it like a read of `path`: it may refuse it, or call `onPermission` first. */
export interface FileContent {
  content: Content;
  path?: string;
}

export interface Permission extends PermissionLine {
  /** Makes the answer that you return hold for all that `covers` names. The default is `conversation`. */
  remember(scope?: AnswerLine["remember"]): void;
}

export interface Handlers {
  signal?: AbortSignal;
  /** Only `true` allows. Without this callback, or if it throws, the call is denied. */
  onPermission?: Callback<Permission, boolean>;
  /** Gives the chosen option ids by question id, or nothing to decline. */
  onQuestion?: Callback<QuestionLine, AnswerLine["answers"]>;
  /** Runs the calls of those `builtin_tools` that are set to `host`. */
  onBuiltin?: Callback<ToolCallLine, Content>;
}

export interface RunOptions extends Omit<RunLine, "type" | "id" | "tools">, Handlers {
  tools?: HostTool[];
}

export class BridgeError extends Error {
  /** The protocol's code; `cancelled` if not by you; `bridge_exited` if the process is gone. */
  readonly code: Code | "cancelled" | "bridge_exited";
  readonly retryable: boolean;
  /** The request's last line, if there was one. It has `usage` and `error.retry_after`. */
  readonly end?: EndLine;
}
