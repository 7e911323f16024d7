-- The bridge's process and its lines. It starts at the first request, and again after a crash.
local M = { command = { "caret-bridge" } }

local PLUGIN = vim.fn.fnamemodify(debug.getinfo(1).source:sub(2), ":p:h:h:h")
local MISSING = "Cannot run %s. Install it with `pipx install .` in a clone of caret-bridge, "
  .. "or give its path as `command`."

local job
local handlers = {}
local last_id = 0
local sent -- Of this process: the `count` of lines, and each steer by its line's number.

local function dispatch(event)
  local handler = handlers[event.id]
  if event.type == "end" and event.id then
    handlers[event.id] = nil
  end
  if handler then
    handler(event)
  end
end

local function fail(id, failure)
  M.send({ type = "cancel", id = id })
  dispatch({ type = "end", id = id, status = "failed", error = failure })
end

local function fail_all(failure)
  for _, id in ipairs(vim.tbl_keys(handlers)) do
    fail(id, failure)
  end
end

local function receive(line)
  local is_json, event = pcall(vim.json.decode, line)
  if not is_json or type(event) ~= "table" then
    fail_all({ code = "protocol_error", message = "Not a line of caret-bridge: " .. line:sub(1, 200) })
  elseif event.type ~= "refused" then
    dispatch(event)
  elseif event.error.code == "not_found" then
    return -- A reply that came after its call had ended.
  elseif sent[event.line] then
    -- Only that message is lost, and the run goes on.
    dispatch({ type = "steered", id = sent[event.line].id, text = sent[event.line].text, outcome = "undelivered" })
  elseif event.request then
    fail(event.request, event.error)
  else
    fail_all(event.error) -- The bridge could not read the line's id.
  end
end

-- A relative entry of PATH, and on Windows any plain search, would look in the workspace.
local function find(name)
  if name:find("[/\\]") then
    return name
  end
  local is_windows = vim.fn.has("win32") == 1
  local file = is_windows and not name:find("%.") and name .. ".exe" or name
  local folders = vim.split(vim.env.PATH or "", is_windows and ";" or ":", { plain = true })
  for _, folder in ipairs({ PLUGIN .. "/caret-bridge", unpack(folders) }) do
    local is_absolute = folder:find(is_windows and "^%a?[:\\][/\\]" or "^/")
    if is_absolute and vim.fn.executable(folder .. "/" .. file) == 1 then
      return folder .. "/" .. file
    end
  end
end

local function start(command)
  local program = find(command[1])
  if not program then
    return nil
  end
  local pieces, stderr = {}, ""
  sent = { count = 0 }
  -- With --watch-stdin the bridge goes when Neovim does, even if that is killed.
  local arguments = vim.list_extend({ program, unpack(command, 2) }, { "--watch-stdin" })
  local ran, channel = pcall(vim.fn.jobstart, arguments, {
    -- The first item continues the previous chunk's last; each further item starts a line.
    on_stdout = function(_, items)
      local lines = {}
      for index, item in ipairs(items) do
        if index > 1 then
          table.insert(lines, table.concat(pieces))
          pieces = {}
        end
        table.insert(pieces, item)
      end
      for _, line in ipairs(lines) do
        -- One by one, so that an error in a handler loses no other line.
        vim.schedule(function()
          receive(line)
        end)
      end
    end,
    on_stderr = function(_, items)
      stderr = (stderr .. table.concat(items, "\n")):sub(-2000)
    end,
    on_exit = vim.schedule_wrap(function(_, status)
      job = nil
      local message = ("%s exited with status %d. %s"):format(command[1], status, stderr)
      fail_all({ code = "bridge_exited", message = vim.trim(message) })
    end),
  })
  return ran and channel > 0 and channel or nil
end

function M.send(line)
  if job then
    local text = vim.json.encode(line) .. "\n"
    sent.count = sent.count + 1
    sent[sent.count] = line.type == "steer" and line or nil
    -- If the pipe is broken, on_exit is about to say why.
    pcall(vim.fn.chansend, job, text)
  end
end

--- Opens a request and gives its id. `on_event` gets each event, and exactly one `end`.
function M.request(line, on_event)
  last_id = last_id + 1
  local id = tostring(last_id)
  handlers[id] = on_event
  job = job or start(M.command)
  if not job then
    local message = MISSING:format(M.command[1])
    vim.schedule(function()
      fail(id, { code = "bridge_exited", message = message })
    end)
  end
  M.send(vim.tbl_extend("force", line, { id = id }))
  return id
end

return M
