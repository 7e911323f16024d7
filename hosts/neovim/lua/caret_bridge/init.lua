-- The commands. One conversation at a time, in a side window.
local buffers = require("caret_bridge.buffers")
local chat = require("caret_bridge.chat")
local client = require("caret_bridge.client")
local turn = require("caret_bridge.turn")

local M = { cancel = turn.cancel, is_running = turn.is_running }
chat.on_unload = turn.cancel

-- Any fields of a `run` request.
local run = {
  builtin_tools = { read = "allow", write = "ask", shell = "ask", fetch = "ask" },
  track_changes = vim.fn.executable("git") == 1,
}

local conversation
local source -- The buffer that the user last asked from.
local turns = {} -- By number: each stored turn's `workspace`, and its `changes` if they are known.
local last -- What a retry needs: the last `prompt`, and the `turn` that it would replace.

function M.setup(options)
  run = vim.tbl_deep_extend("force", run, options and options.run or {})
  client.command = options and options.command or client.command
end

local function place_of(part)
  return part.path .. (part.start_line and (":%d-%d"):format(part.start_line, part.end_line or part.start_line) or "")
end

local function words_of(content)
  return type(content) ~= "table" and (content or "") or table.concat(vim.tbl_map(function(part)
    return part.type == "file" and "@" .. place_of(part) or part.text or "[" .. part.type .. "]"
  end, content), "\n")
end

local function show_prompt(content, is_retry)
  chat.note(is_retry and "## You, in place of the last turn" or "## You", "Title")
  chat.append(words_of(content) .. "\n\n")
  chat.note("## Cursor", "Title")
end

local function start(prompt, replaced)
  conversation = conversation or ("nvim-%s-%d"):format(os.date("%Y%m%d-%H%M%S"), vim.fn.rand())
  chat.open()
  show_prompt(prompt, replaced)
  local own = { type = "run", prompt = prompt, after_turn = replaced and replaced - 1 }
  local line = vim.tbl_extend("keep", own, run, { conversation = conversation, workspace = vim.fn.getcwd() })
  turn.start(line, source, function(event)
    last = { prompt = prompt, turn = event.turn or replaced }
    if event.turn then
      turns[event.turn] = { workspace = line.workspace, changes = event.changes, is_tracked = line.track_changes }
    end
  end)
end

local function input(given, prompt, on_text)
  if vim.trim(given or "") ~= "" then
    return on_text(given)
  end
  vim.ui.input({ prompt = prompt }, function(text)
    return vim.trim(text or "") ~= "" and on_text(text)
  end)
end

local function choose(prompt, items, format_item, on_choice)
  if #items == 0 then
    return vim.notify(prompt .. ": none was found.")
  end
  vim.ui.select(items, { prompt = prompt, format_item = format_item }, function(item)
    return item and on_choice(item)
  end)
end

local function fetch(line, on_result)
  client.request(line, function(event)
    if event.type == "notice" then
      chat.note(event.message)
    elseif event.error then
      chat.fail(event.error)
    elseif event.result then
      on_result(event.result)
    end
  end)
end

local function is_ready()
  if turn.is_running() or not last then
    vim.notify(turn.is_running() and "A turn is running." or "There is no turn yet.")
    return false
  end
  chat.open()
  return true
end

--- Asks about `range`, a first and a last line, if given. During a turn it steers that turn.
function M.ask(prompt, range)
  local buffer = vim.api.nvim_get_current_buf()
  source = vim.startswith(vim.api.nvim_buf_get_name(buffer), "caret://") and source or buffer
  local selection = range and buffers.part(buffer, range[1], range[2])
  input(prompt, "Ask: ", function(text)
    local content = { { type = "text", text = text }, selection }
    if not turn.is_running() then
      return start(content)
    end
    chat.open()
    turn.steer(words_of(content), source)
  end)
end

local function can_undo(number)
  local stored = turns[number]
  return stored and stored.is_tracked and not (stored.changes and #stored.changes == 0)
end

local function undo(number, force, on_done)
  local stored = turns[number]
  for _, change in ipairs(not force and stored.changes or {}) do
    local buffer = buffers.of(stored.workspace .. "/" .. change.path)
    if buffer and vim.bo[buffer].modified then
      local words = "%s has unsaved changes, so nothing was undone. :CaretUndo! leaves its buffer as it is."
      return chat.fail({ code = "conflict", message = words:format(change.path) })
    end
  end
  fetch({ type = "undo", conversation = conversation, turn = number, force = force }, function(result)
    stored.changes = {}
    chat.note(("Undid turn %d: %s\n"):format(number, result.restored[1] and table.concat(result.restored, ", ") or "no change"))
    for _, path in ipairs(result.restored) do
      turn.follow(stored.workspace .. "/" .. path)
    end
    return on_done and on_done()
  end)
end

--- Puts back the files of the latest turn whose changes are still there.
function M.undo(_, force)
  if is_ready() then
    for number = table.maxn(turns), 1, -1 do
      if can_undo(number) then
        return undo(number, force or nil)
      end
    end
    vim.notify(run.track_changes and "There is nothing to undo." or "Undo needs git, and `track_changes`.")
  end
end

--- Asks again in place of the last turn, about the same selection, and with other words if given.
function M.retry(words)
  if not is_ready() then
    return
  end
  local retried, prompt = last, last.prompt
  if vim.trim(words or "") ~= "" then
    prompt = vim.tbl_filter(function(part)
      return part.type ~= "text"
    end, type(prompt) == "table" and prompt or {})
    table.insert(prompt, 1, { type = "text", text = words })
  end
  local function again()
    return last == retried and is_ready() and start(prompt, retried.turn)
  end
  if not can_undo(retried.turn) then
    return again()
  end
  -- A turn that has been replaced cannot be undone.
  choose("The last turn's changes to files", { "Undo them first", "Keep them" }, tostring, function(choice)
    if choice == "Keep them" then
      again()
    elseif last == retried then
      undo(retried.turn, nil, again)
    end
  end)
end

function M.new()
  turn.abandon()
  conversation, last, turns = nil, nil, {}
  chat.clear()
end

local function replay(stored)
  M.new()
  conversation = stored.conversation
  chat.open()
  for _, message in ipairs(stored.messages) do
    if message.role == "user" then
      show_prompt(message.content)
    elseif message.role == "assistant" and message.content then
      chat.append(words_of(message.content) .. "\n\n")
    end
  end
  for _, each in ipairs(stored.turns) do
    turns[each.turn] = { workspace = stored.workspace or vim.fn.getcwd(), is_tracked = run.track_changes }
    last = { prompt = (stored.messages[each.first_message + 1] or {}).content, turn = each.turn }
  end
end

--- Offers the stored conversations, or those that hold `words`.
function M.resume(words)
  fetch({ type = "conversation_list", query = vim.trim(words or "") ~= "" and words or nil }, function(list)
    choose("Conversation", list.conversations, function(item)
      return item.title or item.conversation
    end, function(item)
      fetch({ type = "conversation_get", conversation = item.conversation }, replay)
    end)
  end)
end

function M.rename(title)
  return is_ready() and input(title, "Title: ", function(text)
    fetch({ type = "conversation_rename", conversation = conversation, title = text }, function(summary)
      chat.note("Renamed: " .. summary.title .. "\n")
    end)
  end)
end

function M.model()
  fetch({ type = "models" }, function(list)
    choose("Model", list.models, function(model)
      return model.id
    end, function(model)
      run.model = model.id
    end)
  end)
end

return M
