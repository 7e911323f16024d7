-- Runs one turn, and shows its events.
local buffers = require("caret_bridge.buffers")
local chat = require("caret_bridge.chat")
local client = require("caret_bridge.client")
local review = require("caret_bridge.review")

local api = vim.api
local M = {}

local SYNC_MS = 300
local MARKS = { pending = " ", in_progress = ">", completed = "x", cancelled = "-" }
local BUFFER_TOOL = {
  name = "current_buffer",
  description = "The name and text of the buffer that the user is asking from",
}

local turn -- While one runs.
local on = {}

local function send(type, fields)
  client.send(vim.tbl_extend("force", fields, { type = type, id = turn.id }))
end

local function sync()
  for _, buffer in ipairs(buffers.news(turn.workspace, turn.sent)) do
    send("buffer", buffer)
  end
end

--- Reloads the buffer of a changed file, or says why not.
function M.follow(path, old_text)
  if not buffers.follow(path, old_text) then
    local words = "%s has changed on disk. Its buffer keeps your typing: :edit! drops that, :write! keeps it."
    chat.note(words:format(vim.fn.fnamemodify(path, ":.")), "DiagnosticWarn")
  end
end

function on.text(event)
  chat.append(event.text)
end

function on.thinking(event)
  table.insert(turn.thoughts, event.text)
end

function on.notice(event)
  chat.note(event.message)
  if event.code == "answer_in_thinking" then
    chat.append(table.concat(turn.thoughts))
  end
end

function on.todos(event)
  for _, item in ipairs(event.items) do
    chat.note(("[%s] %s"):format(MARKS[item.status] or "?", item.text))
  end
end

function on.steered(event)
  for index, text in ipairs(turn.steers) do
    if text == event.text then
      table.remove(turn.steers, index)
      break
    end
  end
  chat.note(("Your message was %s: %s"):format(event.outcome, event.text))
end

function on.tool_call(event)
  turn.thoughts = {}
  chat.note("* " .. event.name)
  local source = event.name == BUFFER_TOOL.name and turn.source
  if not (source and api.nvim_buf_is_loaded(source)) then
    return send("tool_result", { call = event.call, content = "The editor has no such tool or buffer.", is_error = true })
  end
  local part, name = buffers.part(source), api.nvim_buf_get_name(source)
  -- With the path, the bridge refuses a file that is private, and asks about a secret one.
  local path = name ~= "" and buffers.as_utf8(name) or nil
  send("tool_result", { call = event.call, content = part.path .. "\n" .. part.text, path = path })
end

function on.permission(event)
  review.ask(event, function(answer)
    sync()
    send("answer", vim.tbl_extend("force", answer, { call = event.call }))
  end)
end

function on.question(event)
  send("answer", { call = event.call, allow = false, reason = "Ask in your answer instead." })
end

function on.call_cancelled(event)
  review.drop(event.call)
end

-- What became of a permission is told from here, since an answer can cross its withdrawal.
function on.activity(event)
  local given = event.arguments or {}
  local call = turn.calls[event.call] or { rest = "" }
  local about = given.command or given.pattern or given.url or given.query
  about = type(about) == "string" and about or event.path and vim.fn.fnamemodify(event.path, ":.")
  call.label = call.label or event.name .. (about and " " .. about or "")
  turn.calls[event.call] = call
  if event.status == "started" then
    turn.thoughts, call.has_started = {}, true
    if event.name == "shell" then
      chat.note("$ " .. (about or ""), "Statement")
      call.label = event.name
    end
  elseif event.status == "output" then
    local lines, rest = (call.rest .. event.text):match("^(.*)\n(.*)$")
    call.rest = rest or call.rest .. event.text
    if lines then
      chat.note(lines)
    end
  elseif event.kind ~= "todos" or event.status == "failed" then
    if call.rest ~= "" then
      chat.note(call.rest)
    end
    local is_withdrawn = event.reason == "cancelled" and not call.has_started
    local outcome = is_withdrawn and "withdrawn" or event.status == "failed" and event.text or event.status
    chat.note(("* %s: %s"):format(call.label, outcome), event.status == "failed" and "DiagnosticWarn" or nil)
    if event.diff and event.path then
      M.follow(event.path, event.old_text)
    end
    buffers.check()
  end
end

local function finish()
  turn.timer:close()
  turn = nil
  review.drop()
end

on["end"] = function(event)
  -- A steer that reaches the bridge after the end gets no `steered`.
  while turn.steers[1] do
    on.steered({ text = turn.steers[1], outcome = "undelivered" })
  end
  turn.on_end(event)
  finish()
  buffers.check()
  for _, change in ipairs(event.changes or {}) do
    chat.note(("%s: %s"):format(change.kind, change.path))
  end
  if event.error then
    chat.fail(event.error)
  elseif event.status ~= "completed" then
    chat.note("Cancelled.", "WarningMsg")
  elseif event.saved == false then
    chat.note("This turn could not be saved.", "WarningMsg")
  end
  chat.note("")
  api.nvim_exec_autocmds("User", { pattern = "CaretEnd", modeline = false })
end

--- Sends `line`, a run that was asked from the buffer `source`.
function M.start(line, source, on_end)
  local this = { workspace = line.workspace, source = source, on_end = on_end }
  this.steers, this.thoughts, this.calls, this.sent = {}, {}, {}, {}
  line = vim.tbl_extend("keep", line, { tools = { BUFFER_TOOL }, buffers = buffers.news(line.workspace, this.sent) })
  this.id = client.request(line, function(event)
    if turn == this and on[event.type] then
      on[event.type](event)
    end
  end)
  turn, this.timer = this, vim.loop.new_timer() -- Only now, since options that are not JSON raise.
  this.timer:start(SYNC_MS, SYNC_MS, vim.schedule_wrap(function()
    return turn == this and sync()
  end))
end

function M.steer(text, source)
  turn.source = source
  table.insert(turn.steers, text)
  sync()
  send("steer", { text = text })
end

function M.cancel()
  if turn then
    send("cancel", {})
  end
end

--- Cancels the turn, and shows no more of it.
function M.abandon()
  if turn then
    M.cancel()
    finish()
  end
end

function M.is_running()
  return turn ~= nil
end

return M
