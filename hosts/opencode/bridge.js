// The caret-bridge processes of one opencode instance. Each ends when its stdin does, so none
// outlives opencode, however that ends.
import { spawn } from "node:child_process"
import { randomBytes } from "node:crypto"
import { accessSync, constants, statSync } from "node:fs"
import { basename, delimiter, extname, isAbsolute, join } from "node:path"
import { createInterface } from "node:readline"
import { fileURLToPath } from "node:url"

const READY_MS = 30_000
const LISTING_MS = 5_000
const EXIT_MS = 2_000
const KEPT_STDERR = 2_000
const BESIDE = fileURLToPath(new URL("caret-bridge", import.meta.url))
const INSTALL = 'Install caret-bridge with `pipx install .` in its clone, or set the "command" option.'

// A relative entry of PATH, and on Windows any plain search, would look in the workspace.
function find(name) {
  if (basename(name) !== name) return name
  const file = process.platform === "win32" && !extname(name) ? `${name}.exe` : name
  for (const folder of [BESIDE, ...(process.env.PATH ?? "").split(delimiter)].filter(isAbsolute)) {
    try {
      accessSync(join(folder, file), constants.X_OK)
      if (statSync(join(folder, file)).isFile()) return join(folder, file)
    } catch {
      // It is not in this folder.
    }
  }
  throw new Error(`Cannot find ${name}. ${INSTALL}`)
}

class Child {
  #process
  #lines
  #stderr = ""
  running = true

  constructor([program, ...args], env) {
    this.#process = spawn(find(program), [...args, "--watch-stdin"], {
      env: { ...process.env, ...env },
      windowsHide: true,
    })
    this.#process.stdin.on("error", () => {})
    // An unread pipe would block the bridge once it is full.
    this.#process.stderr.on("data", (data) => {
      this.#stderr = (this.#stderr + data).slice(-KEPT_STDERR)
    })
    this.#lines = createInterface({ input: this.#process.stdout })[Symbol.asyncIterator]()
    this.ended = new Promise((resolve) => {
      this.#process.on("error", (error) => resolve(`${error.message}. ${INSTALL}`))
      this.#process.on("close", (code) => resolve(this.#stderr.trim() || `it ended (${code})`))
    }).finally(() => (this.running = false))
  }

  send(line) {
    this.#process.stdin.write(`${JSON.stringify(line)}\n`)
  }

  /** The next line of that type. Throws the reason if an error or the exit comes first. */
  async expect(type, milliseconds) {
    const timer = milliseconds && setTimeout(() => this.stop(), milliseconds)
    try {
      for (;;) {
        const { value } = await Promise.race([this.#lines.next(), this.ended.then(() => ({}))])
        if (value === undefined) throw new Error(`caret-bridge did not start: ${await this.ended}`)
        const line = value.startsWith("{") ? JSON.parse(value) : {}
        if (line.error) throw new Error(line.error.message)
        if (line.type === type) return line
      }
    } finally {
      clearTimeout(timer)
    }
  }

  async stop() {
    this.#process.stdin.end()
    const timer = setTimeout(() => this.#process.kill("SIGKILL"), EXIT_MS)
    await this.ended
    clearTimeout(timer)
  }
}

export class Bridge {
  token = randomBytes(32).toString("hex")
  url
  #command
  #server
  #ready
  #login

  constructor(command) {
    this.#command = command
  }

  /** Starts the server unless it runs. A new one takes the old port, which opencode has kept. */
  ensure() {
    if (!this.#server?.running) {
      const port = this.url ? new URL(this.url).port : "0"
      const command = [...this.#command, "serve", "--host", "127.0.0.1", "--port", port]
      this.#server = new Child(command, { CARET_BRIDGE_TOKEN: this.token })
      this.#ready = this.#server.expect("ready", READY_MS).then((line) => (this.url = line.url))
    }
    return this.#ready
  }

  async models() {
    const response = await fetch(`${await this.ensure()}/v1/models`, {
      headers: { authorization: `Bearer ${this.token}` },
      signal: AbortSignal.timeout(LISTING_MS),
    })
    const body = await response.json()
    if (!response.ok) throw new Error(body.error.message)
    return body.data
  }

  /** The page to open, and a promise of whether the login was approved there. */
  async login() {
    await this.#login?.stop()
    const child = (this.#login = new Child([...this.#command, "stdio"]))
    child.send({ type: "login", id: "login" })
    try {
      const { url } = await child.expect("login_url", READY_MS)
      const approved = child.expect("end").then(
        (end) => end.status === "completed",
        () => false,
      )
      return { url, approved: approved.finally(() => child.stop()) }
    } catch (error) {
      await child.stop()
      throw error
    }
  }

  async stop() {
    await Promise.all([this.#server?.stop(), this.#login?.stop()])
  }
}
